"""The command's arguments."""

import re
import signal
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gateway.cli import admin_commands
from gateway.cli.admin_commands import JsonOption
from gateway.cli.failure import reporting

app = typer.Typer(
    help="An OpenAI-compatible gateway that makes Qwen on vLLM see and hear any file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
engine_app = typer.Typer(help="Manage vLLM environments.", no_args_is_help=True)
app.add_typer(engine_app, name="engine")
app.add_typer(admin_commands.app)

ModelArgument = Annotated[str | None, typer.Argument(help="A name on the Hugging Face hub, or a folder.")]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="A YAML file.", envvar="AVGATE_CONFIG")
]
PresetOption = Annotated[
    str | None, typer.Option(help="qwen3-omni (default), qwen2.5-omni, qwen3.6-27b, qwen3.5-122b or cpu.")
]
ListenOption = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="The default is 127.0.0.1:8000.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Print the workers' commands, and exit.")]
UrlOption = Annotated[str, typer.Option(envvar="AVGATE_URL", help="A running gateway.")]
KeyOption = Annotated[str | None, typer.Option(envvar="AVGATE_API_KEY", help="Its API key.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", "-m", help="The default is the first that is served.")
]
SystemOption = Annotated[str | None, typer.Option(help="A system prompt.")]
TemperatureOption = Annotated[float | None, typer.Option(help="0 gives the likeliest answer.")]
VersionArgument = Annotated[str, typer.Argument(help="See `avgate engine list`.")]

DEFAULT_URL = "http://127.0.0.1:8000"


class _TakesEngineOptions(TyperCommand):
    """Sets aside the options that the command does not declare, with their values, in `context.obj`."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        declared = {name for parameter in self.get_params(context) for name in parameter.opts}
        ours: list[str] = []
        context.obj = []
        into = ours
        for word in args:
            if re.match(r"--?[A-Za-z]", word):
                into = ours if word.partition("=")[0] in declared else context.obj
            into.append(word)
        return list(super().parse_args(context, ours))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"avgate {version('avgate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    pass


@app.command(
    "worker",
    cls=_TakesEngineOptions,
    help="Run the workers alone, for a gateway elsewhere to name in its `urls`.",
)
@app.command(cls=_TakesEngineOptions)
def serve(
    context: typer.Context,
    model: ModelArgument = None,
    config: ConfigOption = None,
    preset: PresetOption = None,
    listen: ListenOption = None,
    dry_run: DryRunOption = False,
) -> None:
    """Run the gateway and its workers. Installs the engine and fetches weights if they are missing.

    It also takes the options of `vllm serve`, after the model. The gateway uses --host, --port, --api-key,
    --served-model-name, --allowed-origins and --allowed-local-media-path, and the rest go to the engine.
    --engine chooses a vLLM version or environment, and --allow-anonymous waives keys beyond loopback.
    """
    # A reload that is asked for during the start then waits for its handler, and does not end the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from gateway.cli import dry_run as dry
    from gateway.cli import serve
    from gateway.config.load import ConfigError, load
    from gateway.storage.disk import StoreError

    read = partial(load, config, preset=preset, model=model, listen=listen, options=context.obj)
    is_node = context.info_name == "worker"
    with reporting(ConfigError, StoreError, OSError):
        if dry_run:
            dry.print_commands(read(), is_node=is_node)
        else:
            serve.run(read, is_node=is_node, config_path=config)


@app.command()
def ask(
    words: Annotated[
        list[str],
        typer.Argument(metavar="FILE... QUESTION", help="Files, URLs or file ids, then the question."),
    ],
    model: ModelOption = None,
    system: SystemOption = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Begin here, as in 80 or 1:20.")] = None,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Stop here.")] = None,
    pages: Annotated[str | None, typer.Option(help="A document's pages, as in 1-3,7.")] = None,
    schema: Annotated[Path | None, typer.Option(help="A JSON Schema file that the answer follows.")] = None,
    as_json: JsonOption = False,
    windows: Annotated[bool, typer.Option("--windows", help="Ask a long file piece by piece.")] = False,
    temperature: TemperatureOption = None,
    max_tokens: Annotated[int | None, typer.Option(help="The answer's longest length.")] = None,
    url: UrlOption = DEFAULT_URL,
    api_key: KeyOption = None,
) -> None:
    """Send files to a running gateway, and stream the answer."""
    from gateway.cli import ask, client

    options = {
        "model": model,
        "windows": windows or None,
        "max_tokens": max_tokens,
        "temperature": temperature,
    }
    span = {"start": start, "end": end, "pages": pages}
    question = ask.Question(words[-1], words[:-1], system, schema, options, span)
    with reporting(OSError), client.connect(url, api_key) as gateway:
        ask.ask(gateway, question, as_json=as_json)


@app.command()
def batch(
    words: Annotated[
        list[str],
        typer.Argument(metavar="FOLDER_OR_FILES... PROMPT", help="Folders or files, then the prompt."),
    ],
    out: Annotated[Path, typer.Option(help="The JSONL file of results, with one line for each file.")],
    schema: Annotated[
        Path | None, typer.Option(help="A JSON Schema file that each answer must follow.")
    ] = None,
    system: SystemOption = None,
    model: ModelOption = None,
    temperature: TemperatureOption = None,
    max_tokens: Annotated[int | None, typer.Option(help="Each answer's longest length.")] = None,
    url: UrlOption = DEFAULT_URL,
    api_key: KeyOption = None,
) -> None:
    """Ask the same of every file, while the model is otherwise idle. Run it again to resume."""
    from gateway.cli import batch, client

    options = {"model": model, "max_tokens": max_tokens, "temperature": temperature}
    with reporting(OSError), client.connect(url, api_key) as gateway:
        all_answered = batch.run(gateway, words, out, schema, system, options)
    raise typer.Exit(0 if all_answered else 1)


@app.command()
def status(url: UrlOption = DEFAULT_URL, api_key: KeyOption = None, as_json: JsonOption = False) -> None:
    """Show each worker's state, restarts and last error."""
    from gateway.cli import client, status

    with reporting(), client.connect(url, api_key) as gateway:
        status.show(gateway, as_json=as_json)


@app.command(cls=_TakesEngineOptions)
def doctor(
    context: typer.Context,
    model: ModelArgument = None,
    config: ConfigOption = None,
    preset: PresetOption = None,
    listen: ListenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that this machine can serve a config, preset or model."""
    from gateway.cli import doctor
    from gateway.config.load import load

    read = partial(load, config, preset=preset, model=model, listen=listen, options=context.obj)
    raise typer.Exit(doctor.run(read, as_json=as_json))


@app.command()
def selftest(
    model: ModelOption = None,
    random_weights: Annotated[
        bool, typer.Option("--random-weights", help="Skip the checks that need sensible answers.")
    ] = False,
    url: UrlOption = DEFAULT_URL,
    api_key: KeyOption = None,
) -> None:
    """Prove, through a running gateway, that a model sees and hears."""
    from gateway.cli import client, selftest

    with reporting(), client.connect(url, api_key) as gateway:
        passed = selftest.run(gateway, model, real_weights=not random_weights)
    raise typer.Exit(0 if passed else 1)


@engine_app.command("install")
def install_engine(version: VersionArgument = "", config: ConfigOption = None) -> None:
    """Build and verify an engine's environment."""
    from gateway.cli import engine

    with reporting(*engine.ERRORS):
        engine.install(version, config)


@engine_app.command("list")
def list_engines(config: ConfigOption = None) -> None:
    """Show the engines that avgate can install, and which it has."""
    from gateway.cli import engine

    with reporting(*engine.ERRORS):
        engine.show(config)


@engine_app.command("remove")
def remove_engine(version: VersionArgument, config: ConfigOption = None) -> None:
    """Delete an engine's environment."""
    from gateway.cli import engine

    with reporting(*engine.ERRORS):
        engine.remove(version, config)
