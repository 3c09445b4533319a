"""What kernels are written with: the decorators, raw loads and stores, and a few functions of C.

Nothing here checks bounds. A kernel that parses must check every length against its span.
"""

import contextlib
import copy
import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar, cast, get_args

import numba
import numpy as np
from google_crc32c import _crc32c
from llvmlite import binding, ir
from numba import types
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray
from xxhash import _xxhash  # type: ignore[attr-defined]

from beam_shards.private_folder import private_folder

P = ParamSpec("P")
R = TypeVar("R")


def _array(kind: Any, readonly: bool, rank: int = 1) -> Any:
    return types.Array(kind, rank, "C", readonly=readonly)


Bytes = Annotated[NDArray[np.uint8], _array(types.uint8, True)]
Ints = Annotated[NDArray[np.int64], _array(types.int64, True)]
AnyInts = Annotated[NDArray[np.integer], None]
"""Allowed as the first argument. The kernel is then compiled for each dtype that it meets."""
Flags = Annotated[NDArray[np.bool_], _array(types.boolean, True)]
OutBytes = Annotated[NDArray[np.uint8], _array(types.uint8, False)]
OutInts = Annotated[NDArray[np.int64], _array(types.int64, False)]
OutFlags = Annotated[NDArray[np.bool_], _array(types.boolean, False)]
OutCrcs = Annotated[NDArray[np.uint32], _array(types.uint32, False)]
OutTable = Annotated[NDArray[np.int64], _array(types.int64, False, 2)]
OutFlagTable = Annotated[NDArray[np.bool_], _array(types.boolean, False, 2)]

_SCALARS = {int: types.int64, bool: types.boolean}
# Kernels allocate nothing, and so need no runtime.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk, less the third of a second in which it readies a compiler that a hit never needs."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        idle = copy.copy(context)
        idle.refresh = lambda: None
        return super().load_overload(signature, idle)


def _cache_for(function: Callable[..., Any]) -> Any:
    """Numba keeps machine code beside the source or in the home folder, and gives up if it can write to neither."""
    with contextlib.suppress(RuntimeError):
        return _QuickCache(function)
    with global_compiler_lock:
        configured = numba.config.CACHE_DIR
        try:
            numba.config.CACHE_DIR = private_folder()
            return _QuickCache(function)
        except (RuntimeError, OSError):  # Nothing can be written at all, so each process compiles for itself.
            return NullCache()
        finally:
            numba.config.CACHE_DIR = configured


def kernel(function: Callable[P, R], nogil: bool = True) -> Callable[P, R]:
    """Compile a function on its first call, once, for its annotated types. It runs without the GIL."""
    annotations = [p.annotation for p in inspect.signature(function).parameters.values()]
    first, *rest = (_SCALARS.get(kind) or get_args(kind)[1] for kind in annotations)

    @functools.cache
    def compiled(first: Any) -> Callable[..., R]:
        dispatcher = numba.njit(nogil=nogil, **_OPTIONS)(function)
        dispatcher._cache = _cache_for(function)
        dispatcher.compile((_array(numba.from_dtype(first), True) if isinstance(first, np.dtype) else first, *rest))
        dispatcher.disable_compile()
        return cast("Callable[..., R]", dispatcher)

    @functools.wraps(function)
    def call(*args: Any) -> R:
        if first is None:
            return compiled(args[0].dtype)(*args)
        function.__globals__[function.__name__] = compiled(first)  # Later calls through the module skip this wrapper.
        return compiled(first)(*args)

    return cast("Callable[P, R]", call)


def brief_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that keeps the GIL, because it is over sooner than another thread would hand that back."""
    return kernel(function, nogil=False)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that only kernels call."""
    return cast("Callable[P, R]", numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _operation(*arguments: str) -> Callable[[Callable[..., Any]], Callable[..., int]]:
    """Turn a writer of LLVM instructions into a function for kernels.

    The function takes int64 values and byte arrays, and returns an int64. The writer gets the IR
    builder and one value for each argument; a `place` is an array and an offset, given as a pointer.
    """

    def define(write: Callable[..., Any]) -> Callable[..., int]:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            given = iter(zip(signature.args[0], numba.core.cgutils.unpack_tuple(builder, packed[0]), strict=True))
            values = []
            for argument in arguments:
                kind, value = next(given)
                if argument == "place":
                    data = context.make_array(kind)(context, builder, value).data
                    kind, value = next(given)
                    values.append(builder.gep(data, [context.cast(builder, value, kind, types.int64)]))
                else:
                    values.append(context.cast(builder, value, kind, types.int64))
            result = write(builder, *values)
            return _I64(0) if result is None else builder.zext(result, _I64)

        def typer(context: Any, *given: Any) -> Any:
            return types.int64(types.StarArgTuple.from_types(given)), generate

        typer.__name__ = write.__name__
        return cast("Callable[..., int]", intrinsic(typer))

    return define


_I32, _I64, _POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()


def _native(library: Any, *names: str) -> Callable[..., Any]:
    """Link the first of `names` that a package's C library has, or else libc, so a loop calls it without Python."""
    handle = ctypes.CDLL(library and library.__file__)
    function = next(getattr(handle, name) for name in names if hasattr(handle, name))
    symbol = f"beam_shards_{names[-1]}"
    binding.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)

    def call(builder: Any, returns: Any, *values: Any) -> Any:
        kind = ir.FunctionType(returns, [value.type for value in values])
        return builder.call(numba.core.cgutils.get_or_insert_function(builder.module, kind, symbol), values)

    return call


_call_open, _call_pread, _call_close = (_native(None, name) for name in ("open", "pread", "close"))
_call_crc32c = _native(_crc32c, "crc32c_extend")
# Only builds for x86 have the entry that picks the processor's widest vectors.
_call_xxh3 = _native(_xxhash, "XXH3_64bits_withSeed_dispatch", "XXH3_64bits_withSeed")


@_operation("int", "place", "int")
def crc32c(builder: Any, crc: Any, data: Any, size: Any) -> Any:
    """crc32c(crc, data, at, size): extend a CRC-32C."""
    return _call_crc32c(builder, _I32, builder.trunc(crc, _I32), data, size)


@_operation("place", "int", "int")
def xxh3(builder: Any, data: Any, size: Any, seed: Any) -> Any:
    """xxh3(data, at, size, seed): the 64-bit XXH3 hash."""
    return _call_xxh3(builder, _I64, data, size, seed)


@_operation("int", "int")
def open_file(builder: Any, path: Any, flags: Any) -> Any:
    """open_file(address of the path, flags): a descriptor, or -1."""
    return builder.sext(_call_open(builder, _I32, builder.inttoptr(path, _POINTER), builder.trunc(flags, _I32)), _I64)


@_operation("int", "place", "int", "int")
def read_file(builder: Any, descriptor: Any, out: Any, size: Any, start: Any) -> Any:
    """read_file(descriptor, out, at, size, start): how many bytes were read, or -1."""
    return _call_pread(builder, _I64, builder.trunc(descriptor, _I32), out, size, start)


@_operation("int")
def close_file(builder: Any, descriptor: Any) -> Any:
    return _call_close(builder, _I32, builder.trunc(descriptor, _I32))


@_operation("place", "place", "int")
def memcpy(builder: Any, target: Any, source: Any, size: Any) -> None:
    """memcpy(target, at, source, at, size)"""
    numba.core.cgutils.raw_memcpy(builder, target, source, size, 1)


@_operation("place", "int", "int")
def memcpy_from(builder: Any, target: Any, address: Any, size: Any) -> None:
    """memcpy_from(target, at, address, size)"""
    numba.core.cgutils.raw_memcpy(builder, target, builder.inttoptr(address, _POINTER), size, 1)


@_operation("place")
def load8(builder: Any, place: Any) -> Any:
    return builder.load(place)


@_operation("place", "int")
def store8(builder: Any, place: Any, value: Any) -> None:
    builder.store(builder.trunc(value, ir.IntType(8)), place)


@_operation("place")
def load32(builder: Any, place: Any) -> Any:
    return builder.load(builder.bitcast(place, _I32.as_pointer()), align=1)


@_operation("place")
def load64(builder: Any, place: Any) -> Any:
    return builder.load(builder.bitcast(place, _I64.as_pointer()), align=1)


@_operation("place", "int")
def store32(builder: Any, place: Any, value: Any) -> None:
    builder.store(builder.trunc(value, _I32), builder.bitcast(place, _I32.as_pointer()), align=1)


@_operation("int", "int")
def shift_right(builder: Any, value: Any, bits: Any) -> Any:
    """Shift in zeros, where `>>` would copy the sign."""
    return builder.lshr(value, bits)


@_operation("int", "int", "int")
def multiply_add(builder: Any, left: Any, right: Any, term: Any) -> Any:
    """`left * right + term`, wrapping round. With the operators an overflow is undefined, and does get miscompiled."""
    return builder.add(builder.mul(left, right), term)


@_operation("int")
def trailing_zeros(builder: Any, value: Any) -> Any:
    return builder.cttz(value, ir.IntType(1)(0))


@_operation("int")
def leading_zeros(builder: Any, value: Any) -> Any:
    return builder.ctlz(value, ir.IntType(1)(0))
