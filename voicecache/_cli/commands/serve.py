"""`voicecache serve`."""

import asyncio
import logging
from pathlib import Path
from typing import Annotated

import typer

from voicecache._config import Config, ConfigOption, load
from voicecache._config.gateway import split_address
from voicecache._model.errors import InputError


def serve(
    config: ConfigOption = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="In place of `listen`. Port 0 takes a free one."),
    ] = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Serve a page that talks to a scripted shop.")
    ] = False,
    voice_folder: Annotated[
        Path | None,
        typer.Option(help="For --demo: a folder that holds the Piper voice, to skip the download."),
    ] = None,
) -> None:
    """Run the gateway: a caching OpenAI-compatible proxy, WebSocket conversations and Twilio."""
    if listen is not None:
        try:
            split_address(listen)
        except ValueError as error:
            raise InputError(f"--listen {error}") from None
    if config if demo else voice_folder:
        raise InputError(
            "--demo takes no --config" if demo else "--voice-folder is only for --demo"
        )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("voicecache").setLevel(logging.INFO)
    asyncio.run(_demo(listen or Config().listen, voice_folder) if demo else _serve(config, listen))


async def _serve(path: Path | None, listen: str | None) -> None:
    from voicecache._gateway.process import run
    from voicecache._gateway.server import open_gateway

    def read() -> Config:
        config = load(path)
        return config.model_copy(update={"listen": listen}) if listen else config

    config = read()
    tables = config.conversation, config.chat, config.vapi, config.transcription, config.embeddings
    if not (any(tables) or config.admins or (config.speech and config.speech.url)):
        raise InputError(
            "nothing to serve: configure speech.url, chat.url or conversation.agent, or try --demo"
        )
    if not (config.principals or config.twilio or config.admins):
        raise InputError("principals: there are none; make one with `voicecache key`")
    await run(open_gateway(config), read)


async def _demo(listen: str, folder: Path | None) -> None:
    from voicecache._demo.shop import VOICE
    from voicecache._gateway.demo import LOOPBACK, open_demo
    from voicecache._gateway.process import run
    from voicecache.providers import Piper

    if split_address(listen)[0] not in LOOPBACK:
        raise InputError("--demo stays on loopback: listen on 127.0.0.1")
    await run(open_demo(listen, await Piper.load(VOICE, folder=folder)))


def register(app: typer.Typer) -> None:
    app.command()(serve)
