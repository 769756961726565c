"""The small test model, and llama.cpp's server running it."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request

from tests.support.outside import TOOLS, conda_program, missing
from turnkeep_server.models.local.weights import WeightsUnavailable, find_weights

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The model's own template knows nothing of tools. llama.cpp works out the form of a call from this,
# and the model, which is too small for instructions, from the two examples.
TEMPLATE = """\
{%- if tools -%}
{{ '<|im_start|>system\\nYou can use these tools:\\n<tools>\\n' }}
{%- for tool in tools -%}{{ tool | tojson }}{{ '\\n' }}{%- endfor -%}
{{ '</tools><|im_end|>\\n' }}
{%- for city in ['Oslo', 'Nairobi'] -%}
{{ '<|im_start|>user\\nWhat is the weather in ' + city + '?<|im_end|>\\n' }}
{{- '<|im_start|>assistant\\n' }}
{{- '<tool_call>\\n{"name": "get_weather", "arguments": {"city": "' + city + '"}}' -}}
{{ '\\n</tool_call>' -}}
{{ '<|im_end|>\\n<|im_start|>user\\n<tool_response>\\n' ~ city | length ~ ' degrees' }}
{{- '\\n</tool_response><|im_end|>\\n<|im_start|>assistant\\n' -}}
{{ 'It is ' ~ city | length ~ ' degrees in ' ~ city ~ '.<|im_end|>\\n' }}
{%- endfor -%}
{%- endif -%}
{%- for message in messages -%}
{%- if message.role == 'tool' -%}
{{ '<|im_start|>user\\n<tool_response>\\n' + message.content + '\\n</tool_response>' }}
{%- else -%}
{{ '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] -%}
{{ '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson -}}
{{ '}\\n</tool_call>' }}
{%- endfor -%}
{%- endif -%}
{{ '<|im_end|>\\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\\n' }}{%- endif -%}
"""


def small_model_folder():
    try:
        return find_weights(SMALL_MODEL)
    except (ImportError, WeightsUnavailable) as error:
        missing(f"{SMALL_MODEL} cannot be had: {error}")


@contextlib.contextmanager
def llama_server(scratch):
    """Yields the base URL, without `/v1`."""
    program = conda_program("llama-server")
    model = _small_model_gguf()
    template, log = scratch / "template.jinja", scratch / "llama-server.log"
    template.write_text(TEMPLATE)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--model", model, "--jinja", "--chat-template-file", template]
    command += ["--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["--ctx-size", "2048", "--parallel", "1", "--threads", "1"]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env={"HOME": str(scratch)}, stdout=output, stderr=output
        )
    try:
        url = f"http://127.0.0.1:{port}"
        while not _is_healthy(url):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield url
    finally:
        process.kill()
        process.wait()


def _is_healthy(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"{url}/health", timeout=5).close()
    except OSError:
        return False
    return True


def _small_model_gguf():
    path = TOOLS / "models" / "SmolLM2-135M-Instruct-f32.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        try:
            _convert(small_model_folder(), partial)
        except ImportError as error:
            missing(f"the model cannot be converted to GGUF: {error}")
        partial.replace(path)
    return path


def _convert(folder, path):
    import gguf

    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in _tensors(folder / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # The checkpoint rotates a head's two halves together; llama.cpp rotates neighbours.
            halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    import numpy

    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = memoryview(file.read())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        assert entry["dtype"] == "BF16"  # The upper half of a float32.
        upper = numpy.frombuffer(data[slice(*entry["data_offsets"])], "<u2")
        yield name, (upper.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
