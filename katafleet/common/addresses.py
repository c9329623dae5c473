"""Keeps the secrets that an address can hold, a password or a signature, out of messages and stores."""

import re

from katafleet.common.errors import PASSWORD_IN_URL, InputError


def check_no_secret(text: str) -> None:
    """Raises `InputError` if an address in the text has a user name or password, or is a signed `s3://` address.

    The message does not repeat the address, since a mistyped one could hide its secret anywhere.
    """
    if PASSWORD_IN_URL.search(text) or re.search(r"(?i)\bs3:/+[^/\s]*:|\bs3:/\S*\?\S*=", text):
        raise InputError(
            "an address has a user name, a password or a signature in it, which would end up in logs: remove that. "
            "For S3, set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its key, and give any endpoint in AWS_ENDPOINT_URL"
        )


def public_address(address: str) -> str:
    """Returns a URL without its password and its query, which may be a signature. A path is returned as it is."""
    if re.match(r"(?i)https?://", address):
        address = re.sub(r"[?#].*", "", address)
    return PASSWORD_IN_URL.sub(r"\1", address)
