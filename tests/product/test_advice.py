"""Every command that a message advises exists, and does what the message says."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, write
from featurestore_cli.main import app
from stores import cells, paths, spoil

ROOT = Path(__file__).parents[2]
ADVICE = re.compile(r"`featurestore ([^`]+)`")


def messages():
    for file in (file for folder in ("featurestore", "jobs", "cli") for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and not node.value.startswith("--"):
                yield node.value


def test_every_command_and_option_in_a_message_exists():
    commands = get_command(app).commands
    commands = commands | commands["concepts"].commands | commands["evaluate"].commands
    options = {name: {option for one in own.params for option in one.opts} for name, own in commands.items()}
    texts = list(messages())
    advised = [words for text in texts for words in map(str.split, ADVICE.findall(text))]
    assert len(advised) > 20
    for command, *words in advised:
        assert {word for word in words if word.startswith("--")} <= options[command], (command, words)
    mentioned = {option for text in texts for option in re.findall(r" (--[a-z][a-z-]*[a-z])", text)}
    assert mentioned - {"--help"} <= set().union(*options.values())


@pytest.fixture
def follow(cli, monkeypatch):
    """Runs the first command in a message, on a machine that has the encoder."""
    open_store = fs.Store
    monkeypatch.setattr(fs, "Store", lambda address, **_: open_store(address, encoder=ColourEncoder()), raising=False)

    def follow(message):
        done = cli(*shlex.split(ADVICE.search(message)[1].replace("STORE", "store.zarr")))
        assert done.status == 0, done.err

    return follow


TABLE = "img,prediction,label,confidence\nred/0.png,ruby,ruby,1\nblue/0.png,navy,navy,0.5\nblue/1.png,ruby,navy,0\n"


@pytest.mark.parametrize(
    "command",
    [
        "score store.zarr photos --concepts concepts.json --prompt 'a patch of {}'",
        "score store.zarr photos",
        "score store.zarr photos --predictions my.csv --column id=img --method consensus",
        "why store.zarr photos red/0.png --setup ours",
        "explain store.zarr photos --concepts concepts.json --sentences my.csv",
        'search store.zarr photos "it\'s new"',
    ],
)
def test_the_advised_embed_text_caches_what_was_missing(store, torchless, follow, command):
    write("my.csv", TABLE)
    fs.score(store, "photos", concepts=CONCEPTS, prompt="my {}", method="zeroshot-msp", save="ours")
    failed = torchless(*shlex.split(command))
    assert failed.status == 1
    follow(failed.err)
    assert torchless(*shlex.split(command)).status == 0


def test_the_advised_embed_text_caches_new_labels(store, torchless, follow):
    follow(torchless("annotate", "store.zarr", "photos", write("my.csv", TABLE), "--column", "id=img").err)
    assert (
        torchless("explain", "store.zarr", "photos", "--concepts", "concepts.json", "--where", "label=green").status
        == 0
    )


@pytest.mark.parametrize("command", ["remove store.zarr photos", "embed store.zarr photos/red --name photos --force"])
def test_the_advised_undo_undoes(store, cli, follow, command):
    before = cells(store, "photos")
    follow(cli(*command.split()).err)
    assert cells(store, "photos") == before


def test_the_advised_mend_mends(store, cli, follow):
    spoil("store.zarr", *paths("store.zarr", "versions/"))
    follow(cli("info", "store.zarr").err)
    assert len(cells(store, "photos")) == 18


def test_the_advised_score_applies_a_threshold(store, cli):
    out = cli("calibrate", "store.zarr", "photos", "--concepts", "concepts.json", "--risk", "0.5").out
    advised = out.partition("featurestore ")[2].replace("STORE NAME", "store.zarr photos")
    assert "are accepted" in cli(*advised.split()).out
