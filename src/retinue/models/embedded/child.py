"""The process that holds a model: llama.cpp's server, alive until its standard input closes.

It is a process of its own because that server takes over SIGINT and SIGTERM, writes to the terminal,
and aborts on a damaged file. It reads its settings as one line of JSON and answers with its address.
"""

import json
import os
import sys
import threading
from typing import Any

PROMPT_CACHE_MIB = 1024
"""For the prompts of agents who are not speaking now, so that their next turn need not read them again."""

TOKENS_PER_STEP = 256
"""The server notices that a request was cancelled only between steps."""


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    parent = threading.Thread(target=_exit_with_parent)
    parent.start()
    try:
        server = _serve(**settings)
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    print(server.listening_address, flush=True)
    parent.join()


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def _serve(path: str, window: int, slots: int, threads: int, key: str, states: str) -> Any:
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = path
    params.n_ctx, params.n_parallel = window * slots, slots
    params.n_batch = params.n_ubatch = TOKENS_PER_STEP
    params.cache_ram_mib = PROMPT_CACHE_MIB
    params.slot_save_path = states + os.sep
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    if not xllamacpp.get_device_info()[1:]:  # With only a CPU, flash attention writes more slowly.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [key]
    params.ui = params.endpoint_slots = params.warmup = params.fit_params = False
    params.verbosity = 1  # errors only
    return xllamacpp.Server(params)


if __name__ == "__main__":
    main()
