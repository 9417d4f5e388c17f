"""Pretend CUDA cards. The CPU does the arithmetic, on storages that are tagged as a card's.

They enforce CUDA's rules: no mixing of devices, no `.numpy()` or CPU generator with a card's
tensor, no CPU tensor in NCCL, and no CUDA in a process that was forked after CUDA began. As on a
MIG slice, even counting the cards begins CUDA. No CUDA kernel runs, and no graph is captured.

PRETEND_GPUS is the number of cards. With PRETEND_OLD_DRIVER, they can be counted but not used.
"""

import os
import types
from functools import partial

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda", 0)
MEMORY = 8 << 30
# The functions that may be given tensors of both devices, and those that take not even a scalar.
ACROSS_DEVICES = {
    *("copy_", "_foreach_copy_", "view_as", "expand_as", "backward"),
    *("_has_compatible_shallow_copy_type", "__set__", "__reduce_ex__"),
}
WITHOUT_SCALARS = {"cat", "stack", "index_select", "gather", "scatter_", "index_copy_", "equal"}

state = types.SimpleNamespace(process_that_began_cuda=None, uses_nccl=False)


def begin_cuda():
    state.process_that_began_cuda = state.process_that_began_cuda or os.getpid()


def is_available():
    begin_cuda()
    return not os.environ.get("PRETEND_OLD_DRIVER")


def device_count():
    begin_cuda()
    return int(os.environ["PRETEND_GPUS"])


def use_cuda(result=None):
    if not is_available():
        raise RuntimeError("The NVIDIA driver on your system is too old")
    if state.process_that_began_cuda != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
    return result


def on_card(tensor):
    return getattr(tensor.untyped_storage(), "is_on_card", False)


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from tensors_in(value)


def tagged(result):
    for tensor in tensors_in([result]):
        tensor.untyped_storage().is_on_card = True
    return result


def names_a_card(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class Rules(TorchFunctionMode):
    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__":
            return _attribute(function, args[0])
        if name == "_parse_to":
            found = function(*args, **kwargs)
            return (CUDA, *found[1:]) if any(map(on_card, tensors_in(args[:1]))) else found
        if name in ("to", "cuda", "cpu", "type_as"):
            return _moved(name, args, kwargs)
        if kwargs.get("device") is not None and name != "device":
            if not names_a_card(kwargs["device"]):
                return function(*args, **kwargs)
            use_cuda()
            _refuse_generator(kwargs)
            made = function(*args, **kwargs | {"device": "cpu"})
            return tagged(made.clone() if name == "as_tensor" else made)
        if not _runs_on_card(name, args, kwargs):
            return function(*args, **kwargs)
        _refuse_generator(kwargs)
        return tagged(function(*args, **kwargs))


def _attribute(getter, tensor):
    name = getattr(getter.__self__, "__name__", "")
    if name in ("device", "is_cuda", "is_cpu") and on_card(tensor):
        return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
    return tagged(getter(tensor)) if name == "grad" and on_card(tensor) else getter(tensor)


def _moved(name, args, kwargs):
    tensor, dtype, to_card = args[0], None, name == "cuda"
    if name in ("to", "type_as"):
        given = {key: _card_if_number(value) for key, value in kwargs.items() if key != "copy"}
        device, dtype, *_ = torch._C._nn._parse_to(*map(_card_if_number, args[1:]), **given)
        if like := list(tensors_in(args[1:2])):
            to_card = on_card(like[0])
        else:
            to_card = on_card(tensor) if device is None else names_a_card(device)
    copy = to_card != on_card(tensor) or kwargs.get("copy", False)
    moved = tensor.to(dtype or tensor.dtype, copy=copy)
    return tagged(use_cuda(moved)) if to_card else moved


def _card_if_number(value):
    return CUDA if type(value) is int else value


def _runs_on_card(name, args, kwargs):
    given = list(tensors_in([*args, *kwargs.values()]))
    places = [*map(on_card, given)]
    if any(places) and name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if all(places) or not any(places):
        return any(places)
    if name in ACROSS_DEVICES or name.startswith("new_"):
        return places[0] and name != "__set__"
    if name in ("__getitem__", "__setitem__"):
        if not places[0] and any(map(on_card, tensors_in(args[1:2]))):
            raise RuntimeError("indices should be either on cpu or on the indexed tensor's device")
        return places[0]
    has_cpu_array = any(each.dim() and each.numel() for each in given if not on_card(each))
    changes_cpu_tensor = name.endswith("_") and not name.endswith("__") and not places[0]
    if name in WITHOUT_SCALARS or has_cpu_array or changes_cpu_tensor:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
    return True


def _refuse_generator(kwargs):
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def install():
    card = types.SimpleNamespace(name="pretend", major=7, minor=0, total_memory=MEMORY)
    answers = {
        "current_device": 0,
        "set_device": None,
        "get_device_properties": card,
        "get_device_capability": (card.major, card.minor),
        "mem_get_info": (MEMORY, MEMORY),
        "max_memory_allocated": 0,
        "is_current_stream_capturing": False,
        "Stream": None,  # without one, every update is a plain call
        "graph_pool_handle": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: use_cuda(answer))
    for name in ("empty_cache", "reset_peak_memory_stats", "manual_seed", "manual_seed_all"):
        setattr(torch.cuda, name, lambda *_: None)
    torch.cuda.is_available, torch.cuda.device_count = is_available, device_count
    # A CUDA build of torch would otherwise reach for cuDNN and the real driver.
    torch.backends.cudnn.enabled = False
    torch.accelerator.current_accelerator = lambda check_available=False: None
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = torch.get_rng_state, lambda *_: None
    torch.cuda.DoubleTensor = partial(torch.zeros, dtype=torch.float64, device="cuda")
    torch.cuda.ByteTensor = partial(torch.zeros, dtype=torch.uint8, device="cuda")
    Tensor.pin_memory = lambda tensor: tensor
    _let_gloo_stand_in_for_nccl()
    Rules().__enter__()


def _let_gloo_stand_in_for_nccl():
    ranks, parallel = torch.distributed, torch.nn.parallel.DistributedDataParallel
    begin, build = ranks.init_process_group, parallel.__init__

    def init_process_group(backend, **settings):
        state.uses_nccl = backend == "nccl"
        begin(backend="gloo", **settings)

    def checked(collective, tensor, *args, **kwargs):
        if state.uses_nccl and not tensor.is_cuda:
            raise RuntimeError("No backend type associated with device type cpu")
        with torch._C.DisableTorchFunction():
            return collective(tensor, *args, **kwargs)

    def build_without_devices(self, module, device_ids=None, output_device=None, **settings):
        with torch._C.DisableTorchFunction():
            build(self, module, **settings)

    ranks.init_process_group, parallel.__init__ = init_process_group, build_without_devices
    ranks.broadcast = partial(checked, ranks.broadcast)
    ranks.all_reduce = partial(checked, ranks.all_reduce)
