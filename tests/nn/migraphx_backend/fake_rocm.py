"""A fake of HIP and of MIGraphX's gpu target, for what the stand-ins cannot show: outputs, order and failures.

ONNX Runtime does the arithmetic. Device addresses cannot be read by the host, work on a stream happens only when it is
waited for, and whatever the real libraries forbid is recorded in `violations`.
"""

import ctypes
import itertools
import json
import threading
from collections import Counter
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

P, N, OUT = c_void_p, c_size_t, POINTER(c_void_p)
_SIGNATURES = {}
_IGNORED = (
    *("hipSetDevice", "hipSetDeviceFlags", "hipRuntimeGetVersion", "migraphx_target_create", "migraphx_target_destroy"),
    *(f"migraphx_{kind}_options_{step}" for kind in ("compile", "file") for step in ("create", "destroy")),
    *(f"migraphx_compile_options_set_{option}" for option in ("offload_copy", "fast_math", "exhaustive_tune_flag")),
)


def c(*types):
    def declare(method):
        _SIGNATURES[method.__name__] = types
        return method

    return declare


class FakeRocm:
    def __init__(self, *, float_code=4, transposed=(), spoil=None):
        self.codes = {"float32": float_code, "int32": float_code + 6}
        self.transposed, self.spoil = transposed, spoil
        self.violations, self.calls, self.failing = [], Counter(), {}
        self.objects, self._handles, self._lock = {}, itertools.count(1), threading.RLock()
        self.library = SimpleNamespace(
            **{name: self._export(name, getattr(self, name), types) for name, types in _SIGNATURES.items()}
        )
        kinds = ("argument", "arguments", "onnx_options", "program")
        frees = {
            f"migraphx_{kind}_destroy": kind for kind in (*kinds, "program_parameter_shapes", "program_parameters")
        }
        frees |= {
            "hipFree": "device",
            "hipHostFree": "pinned",
            "hipStreamDestroy": "stream",
            "hipEventDestroy": "event",
        }
        for name, kind in frees.items():
            setattr(self.library, name, self._export(name, lambda handle, kind=kind: self._free(handle, kind), [P]))
        for kind in ("onnx_options", "program_parameters"):
            name = f"migraphx_{kind}_create"
            setattr(
                self.library, name, self._export(name, lambda out, kind=kind: self._new(out, kind, items={}), [OUT])
            )
        for name in _IGNORED:
            setattr(self.library, name, self._export(name, lambda: None, []))
        for name in ("argument_buffer", "argument_shape", "arguments_get", "program_run"):
            setattr(self.library, f"migraphx_{name}", self._export(name, None, []))  # only the ref target may use these
        self._error_text = ctypes.create_string_buffer(b"a made-up failure")
        self.library.hipGetErrorString = CFUNCTYPE(P, c_int)(lambda status: ctypes.addressof(self._error_text))

    def _export(self, name, function, types):
        def call(*arguments):
            with self._lock:
                self.calls[name] += 1
                if self.failing.get(name) == self.calls[name]:
                    return 4
                try:
                    function(*arguments)
                except Exception as error:
                    self.violations.append(f"{name}: {error!r}")
                    return 4
                return 0

        return CFUNCTYPE(c_int, *types)(call)

    def _new(self, out, kind, address=None, **fields):
        out[0] = address or (1 << 60) + (next(self._handles) << 32)
        self.objects[out[0]] = SimpleNamespace(kind=kind, **fields)

    def _get(self, handle, kind):
        assert self.objects[handle].kind == kind
        return self.objects[handle]

    def _free(self, handle, kind):
        freed = self._get(handle, kind)
        assert not self._in_use(handle) and not getattr(freed, "queue", None), f"a {kind} is still in use"
        for borrowed in getattr(freed, "borrowed", {}).values():
            del self.objects[borrowed]
        del self.objects[handle]

    def _block(self, address, kind):
        """Return the handle of the block that holds an address, and the block's bytes from that address on."""
        blocks = ((start, each.bytes) for start, each in self.objects.items() if each.kind == kind)
        return next((start, it[address - start :]) for start, it in blocks if 0 <= address - start < len(it))

    def _enqueue(self, stream, work, *uses):
        self._get(stream, "stream").queue.append((work, uses))

    def _advance(self, stream):
        stream.queue.pop(0)[0]()

    def _in_use(self, handle, but_on=None):
        streams = (each for key, each in self.objects.items() if each.kind == "stream" and key != but_on)
        return any(handle in uses for stream in streams for _, uses in stream.queue)

    @c(POINTER(c_int))
    def hipGetDeviceCount(self, out):
        out[0] = 1

    @c(P, c_int, c_int)
    def hipDeviceGetPCIBusId(self, text, length, device):
        assert length >= 13 and device == 0
        ctypes.memmove(text, b"0000:0C:00.0\0", 13)

    @c(OUT, N)
    def hipMalloc(self, out, size):
        self._new(out, "device", bytes=np.full(size, 0xFF, np.uint8))

    @c(OUT, N, c_int)
    def hipHostMalloc(self, out, size, flags):
        memory = np.full(size, 0xFF, np.uint8)
        self._new(out, "pinned", memory.ctypes.data, bytes=memory)

    @c(OUT, c_int)
    def hipStreamCreateWithFlags(self, out, flags):
        assert flags == 1, "a blocking stream would wait for the null stream"
        self._new(out, "stream", queue=[])

    @c(OUT, c_int)
    def hipEventCreateWithFlags(self, out, flags):
        assert flags == 1, "a thread would spin while it waits for this event"
        self._new(out, "event", reached=False)

    @c(P, P)
    def hipEventRecord(self, handle, stream):
        event = self._get(handle, "event")
        event.reached, event.stream = False, self._get(stream, "stream")
        self._enqueue(stream, lambda: setattr(event, "reached", True), handle)

    @c(P)
    def hipEventSynchronize(self, handle):
        event = self._get(handle, "event")
        while not event.reached:
            self._advance(event.stream)

    @c(POINTER(c_float), P, P)
    def hipEventElapsedTime(self, out, start, end):
        assert self._get(start, "event").reached and self._get(end, "event").reached
        out[0] = 0.01

    @c(P, P, N, c_int, P)
    def hipMemcpyAsync(self, destination, source, size, kind, stream):
        on_device, on_host = {1: (destination, source), 2: (source, destination)}[kind]
        block, device = self._block(on_device, "device")
        assert size <= len(device)
        host = np.frombuffer((ctypes.c_char * size).from_address(on_host), np.uint8)
        to, of = (device[:size], host) if kind == 1 else (host, device[:size])
        self._enqueue(stream, lambda: np.copyto(to, of), block)

    @c(P)
    def hipStreamSynchronize(self, handle):
        stream = self._get(handle, "stream")
        while stream.queue:
            self._advance(stream)

    @c(P, N)
    def migraphx_onnx_options_set_default_dim_value(self, options, batch):
        self._get(options, "onnx_options").items["batch"] = batch

    @c(OUT, P, N, P)
    def migraphx_parse_onnx_buffer(self, out, data, size, options):
        batch = self._get(options, "onnx_options").items["batch"]
        self._new(out, "program", graph=ctypes.string_at(data, size), batch=batch, compiled=False)

    @c(P, P, P)
    def migraphx_program_compile(self, program, target, options):
        self._get(program, "program").compiled = True

    @c(P, c_char_p, P)
    def migraphx_save(self, handle, path, options):
        program = self._get(handle, "program")
        assert program.compiled
        Path(path.decode()).write_text(json.dumps([program.batch, program.graph.hex()]))

    @c(OUT, c_char_p, P)
    def migraphx_load(self, out, path, options):
        batch, graph = json.loads(Path(path.decode()).read_text())
        self._new(out, "program", graph=bytes.fromhex(graph), batch=batch, compiled=True, session=None)

    def _shapes(self, program):
        graph = onnx.load_from_string(program.graph).graph
        values = {value.name: value for value in graph.input}
        if program.compiled:
            values |= {f"main:#output_{index}": value for index, value in enumerate(graph.output)}
        shapes = {}
        for name, value in reversed(values.items()):
            lengths = [dim.dim_value or program.batch for dim in value.type.tensor_type.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            like = np.empty(lengths, dtype, "F" if value.name in self.transposed else "C")
            shapes[name] = self.spoil(value.name, like) if self.spoil else like
        return shapes

    @c(OUT, P)
    def migraphx_program_get_parameter_shapes(self, out, program):
        borrowed = {}
        for name, like in self._shapes(self._get(program, "program")).items():
            numbers = [(N * like.ndim)(*each) for each in (like.shape, np.array(like.strides) // like.itemsize)]
            self._new(out, "shape", like=like, lengths=numbers[0], strides=numbers[1])
            borrowed[name.encode()] = out[0]
        self._new(out, "program_parameter_shapes", borrowed=borrowed)

    @c(POINTER(N), P)
    def migraphx_program_parameter_shapes_size(self, out, shapes):
        out[0] = len(self._get(shapes, "program_parameter_shapes").borrowed)

    @c(OUT, P)
    def migraphx_program_parameter_shapes_names(self, out, shapes):
        for index, name in enumerate(self._get(shapes, "program_parameter_shapes").borrowed):
            out[index] = ctypes.cast(name, P).value

    @c(OUT, P, c_char_p)
    def migraphx_program_parameter_shapes_get(self, out, shapes, name):
        out[0] = self._get(shapes, "program_parameter_shapes").borrowed[name]

    @c(OUT, POINTER(N), P)
    def migraphx_shape_lengths(self, out, count, shape):
        out[0], count[0] = ctypes.addressof(self._get(shape, "shape").lengths), self.objects[shape].like.ndim

    @c(OUT, POINTER(N), P)
    def migraphx_shape_strides(self, out, count, shape):
        out[0], count[0] = ctypes.addressof(self._get(shape, "shape").strides), self.objects[shape].like.ndim

    @c(POINTER(c_int), P)
    def migraphx_shape_type(self, out, shape):
        out[0] = self.codes.get(self._get(shape, "shape").like.dtype.name, self.codes["float32"] - 1)

    @c(POINTER(N), P)
    def migraphx_shape_bytes(self, out, shape):
        out[0] = self._get(shape, "shape").like.nbytes

    @c(OUT, P, P)
    def migraphx_argument_create(self, out, shape, address):
        like, (block, memory) = self._get(shape, "shape").like, self._block(address, "device")
        assert address % 256 == 0
        self._new(out, "argument", array=np.ndarray(like.shape, like.dtype, memory, strides=like.strides), block=block)

    @c(P, c_char_p, P)
    def migraphx_program_parameters_add(self, parameters, name, argument):
        self._get(parameters, "program_parameters").items[name.decode()] = self._get(argument, "argument")

    @c(OUT, P, P, P, c_char_p)
    def migraphx_program_run_async(self, out, handle, parameters, stream, stream_type):
        program, arguments = self._get(handle, "program"), self._get(parameters, "program_parameters").items
        assert stream_type == b"ihipStream_t" and program.compiled
        assert {name: each.array.shape for name, each in arguments.items()} == {
            name: like.shape for name, like in self._shapes(program).items()
        }
        assert not self._in_use(handle, but_on=stream), "a program's scratch memory is on two streams at once"

        def work():
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 3
            program.session = program.session or onnxruntime.InferenceSession(program.graph, options)
            feed = {name: argument.array for name, argument in arguments.items() if "#" not in name}
            for index, result in enumerate(program.session.run(None, feed)):
                arguments[f"main:#output_{index}"].array[:] = result

        self._new(out, "arguments")
        self._enqueue(stream, work, handle, *(argument.block for argument in arguments.values()))
