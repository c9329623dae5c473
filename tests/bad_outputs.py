"""Nets that are bad on some positions, and a CPU that goes wrong as a GPU might."""

import dataclasses

import numpy as np

from katafleet import nn


def net_file_bad_after_a_pass(net, weight=3e38):
    """No position of the self-check follows a pass. With a weight of 1e7, only FP16 overflows."""
    weights = net.global_in.copy()
    weights[0] = weight
    return nn.net_bytes(dataclasses.replace(net, name="bad", global_in=weights))


def net_file_bad_everywhere(net):
    return nn.net_bytes(dataclasses.replace(net, name="bad", conv_in=np.full_like(net.conv_in, 3e38)))


def spoil_outputs(set_attribute, error):
    """Add `error()` to every value that the `onnxruntime` back end gives. The FP32 reference stays right."""
    import onnxruntime

    sound_run = onnxruntime.InferenceSession.run

    def run(session, *arguments):
        policy, values, *others = sound_run(session, *arguments)
        level = session.get_session_options().graph_optimization_level
        is_reference = level == onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return [policy, values if is_reference else values + np.float32(error()), *others]

    set_attribute(onnxruntime.InferenceSession, "run", run)
