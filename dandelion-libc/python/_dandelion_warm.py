"""Does before the snapshot what Python and libraries put off until first use, and so would do in
every call: imports, caches and the specialising of bytecode.

None of the app's own code is run here, and nothing that fails here is an error.
"""

import json
import os
import sys
from contextlib import suppress
from types import CodeType

# Python specialises a function's bytecode after a few runs.
RUNS = 20

# For a module that is imported, those that it imports when a certain name is used. An empty name
# stands for any use.
DEFERRED: dict[str, dict[str, str]] = {
    "asyncio": {"to_thread run_in_executor": "concurrent.futures.thread"},
    "concurrent.futures": {"ThreadPoolExecutor": "concurrent.futures.thread"},
    "datetime": {"strptime": "_strptime"},
    "time": {"strptime": "_strptime"},
    "email": {"": "email.parser email.generator email.policy"},
    "socket": {"": "encodings.idna"},
    "zipfile": {"": "encodings.cp437"},
    "numpy": {
        "": "numpy.char numpy.fft numpy.ma numpy.polynomial numpy.random numpy.rec numpy.strings",
        "loadtxt savetxt genfromtxt": "bz2 gzip lzma",
        "load savez savez_compressed": "zipfile encodings.cp437",
    },
    "pandas": {
        "": "pandas.core.methods.to_dict pandas.core.reshape.reshape pandas.io.formats.csvs "
        "pandas.io.formats.html pandas.io.formats.string",
        "plot hist boxplot": "pandas.plotting._matplotlib",
        "read_parquet to_parquet": "pyarrow.dataset pyarrow.parquet",
        "read_excel to_excel": "openpyxl",
    },
    "pyarrow": {"": "pyarrow.compute", "read_table": "pyarrow.dataset"},
    "matplotlib": {
        "": "matplotlib.backends.backend_agg",
        "svg": "matplotlib.backends.backend_svg",
        "pdf": "matplotlib.backends.backend_pdf",
    },
    "cryptography": {"": "cryptography.hazmat.backends.openssl.backend"},
}

# For `cheri`, which loads no native code in a call. Importing `_asyncio` first would break `asyncio`.
NATIVE = """asyncio _bisect _blake2 _bz2 _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr
_codecs_tw _contextvars _csv _datetime _decimal _hashlib _heapq _lzma _multibytecodec _opcode
_pickle _queue _socket _statistics _struct _uuid _zoneinfo array binascii fcntl math pyexpat select
unicodedata zlib"""

# Importing these does more than define things.
ACTIVE = {"antigravity", "readline", "rlcompleter", "this"}


def warm_up(script: CodeType, is_sealed: bool) -> None:
    codes = app_code(script)
    words = {"", *(name for code in codes for name in code.co_names)}
    words.update(it for code in codes for it in code.co_consts if isinstance(it, str))
    import_all(NATIVE.split() if is_sealed and os.uname().machine == "aarch64" else [])
    import_all(standard_imports(codes))
    for module, table in DEFERRED.items():
        for names, modules in table.items():
            if is_library(module) and not words.isdisjoint(names.split() or [""]):
                import_all(modules.split())
    with suppress(Exception):
        shorten_json()
    for _ in range(RUNS):
        json.loads(json.dumps({"text": "a", "numbers": [1, 2.5]}).encode())
    if any(map(is_library, ("asyncio", "mimetypes", "numpy", "PIL.Image", "ssl", "_strptime"))):
        from _dandelion_samples import run_samples

        run_samples(is_library)


def shorten_json() -> None:
    """Send `loads` and `dumps` without options straight to CPython's scanner and encoder. The
    layers of Python in between would have a call write to many more pages."""
    decoder, encoder = vars(json)["_default_decoder"], vars(json)["_default_encoder"]
    layers = decoder.decode, decoder.raw_decode, encoder.encode, encoder.iterencode
    if not all(
        layer.__code__.co_filename.endswith(("/json/decoder.py", "/json/encoder.py"))
        for layer in layers
    ):
        return
    scan, slow_decode, slow_encode = decoder.scan_once, decoder.decode, encoder.encode
    native = vars(json.encoder)
    # The containers that are being written, by which it finds cycles.
    entered: dict[int, object] = {}
    options = native["encode_basestring_ascii"], None, ": ", ", ", False, False, True
    write = native["c_make_encoder"](entered, lambda value: encoder.default(value), *options)

    def decode(text: str) -> object:
        try:
            value, end = scan(text, 0)
            if end == len(text) or text[end:] == "\n":
                return value
        except StopIteration:
            pass
        return slow_decode(text)

    def encode(value: object) -> object:
        if entered:
            return slow_encode(value)
        try:
            return "".join(write(value, 0))
        except BaseException:
            entered.clear()
            raise

    decoder.decode, encoder.encode = decode, encode


def is_own(path: object) -> bool:
    return isinstance(path, str) and path.startswith("/app/") and "/site-packages/" not in path


def is_library(name: str) -> bool:
    """Whether a module is imported, and is not one of the app's with the same name."""
    return name in sys.modules and not is_own(getattr(sys.modules[name], "__file__", None))


def app_code(script: CodeType) -> list[CodeType]:
    """The code of the script and of the app's modules that it has imported, and all within it."""
    codes = [script]
    for module in list(sys.modules.values()):
        with suppress(Exception):
            # Not `getattr`, on which a lazy module would load.
            spec = object.__getattribute__(module, "__spec__")
            if spec and is_own(spec.origin) and (code := spec.loader.get_code(spec.name)):
                codes.append(code)
    for code in codes:
        codes.extend(it for it in code.co_consts if isinstance(it, CodeType))
    return codes


def standard_imports(codes: list[CodeType]) -> list[str]:
    """The modules of the standard library that `codes` have import statements for."""
    standard = sys.stdlib_module_names - ACTIVE
    found = []
    for code in codes:
        names = {it for it in code.co_names if it.partition(".")[0] in standard} - {*sys.modules}
        if names:
            from dis import get_instructions

            imports = (it.argval for it in get_instructions(code) if it.opname == "IMPORT_NAME")
            found += [name for name in imports if name in names]
    return found


def import_all(names: list[str]) -> None:
    for name in names:
        top = name.partition(".")[0]
        folders = filter(is_own, (folder + "/" for folder in sys.path))
        if not any(os.path.exists(it + top + end) for it in folders for end in ("", ".py")):
            with suppress(Exception):
                __import__(name)
