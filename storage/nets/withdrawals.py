"""Records the nets that no job of a store may play."""

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Document, Sha256, Time
from katafleet.storage.errors import DamagedObject
from katafleet.storage.nets.files import NamedNet


class Withdrawal(Document):
    """Records that no job of the store may play the net with this hash."""

    sha256: Sha256
    name: str
    reason: str
    only_in_fp16: bool
    """True if the net fails only in FP16, so that a job with `useFP16 = false` may still play it."""
    time: Time

    def message(self, name: str) -> str:
        """Returns the message for the user. `name` may differ from the name that the net was withdrawn under."""
        return f"the net {name} is withdrawn: {self.reason}. Replace it with another"


def withdraw_net(store: Store, net: NamedNet, reason: str, *, only_in_fp16: bool) -> Withdrawal:
    """Bars a net from every job of the store."""
    withdrawal = Withdrawal(
        sha256=net.sha256, name=net.name, reason=reason, only_in_fp16=only_in_fp16, time=clock.now()
    )
    store.put(keys.withdrawal(net.sha256), withdrawal.to_bytes())
    return withdrawal


def withdrawal_of(store: Store, sha256: str, use_fp16: bool | None) -> Withdrawal | None:
    """Returns the withdrawal that bars a net from a job with this `useFP16`, if any.

    A damaged one is ignored, which only means that the net's fault is found again.
    """
    try:
        withdrawal = Withdrawal.find(store, keys.withdrawal(sha256))
    except DamagedObject:
        return None
    return None if withdrawal and withdrawal.only_in_fp16 and use_fp16 is False else withdrawal
