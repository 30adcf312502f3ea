"""Times the sandbox: the crossing, the standard masks as wasm beside built in, and a mask in each SDK."""

import json
import random
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from typing import Any

from common import BUILD, HERE, Options, measure, run_benchmark
from server import BenchError

# Short enough for most batches to run without being interrupted.
BATCH = 512
# How long each run takes for one plugin, shared among its masks.
RUN_MS = 2000
VARIABLES = {
    "XDG_CACHE_HOME": str(BUILD / "bench-cache"),
    "WALMASK_COMPONENTIZE_PY": str(BUILD / "test-venv" / "bin" / "componentize-py"),
}
# For each SDK but Rust's: its `--lang`, its new plugin's file, and what to add to that.
LANGUAGES = {
    "Python": (
        "python",
        "plugin.py",
        "@mask\ndef echo(a: str, b: str, c: str) -> tuple[str, str, str]:\n    return a, b, c",
    ),
    "JavaScript": (
        "js",
        "plugin.js",
        'const three = ["text", "text", "text"];\n'
        'mask("echo", { inputs: three, outputs: three }, (a, b, c) => [a, b, c]);',
    ),
    "Go": (
        "go",
        "plugin.go",
        "func echo(a, b, c string) (string, string, string) { return a, b, c }\n"
        'func init() { walmask.Register(walmask.Mask{Name: "echo", Func: echo}) }',
    ),
}

dice = random.Random(1)
Figures = dict[str, Any]


def digits(count: int) -> str:
    return "".join(dice.choices("0123456789", k=count))


def name() -> str:
    return " ".join("".join(dice.choices("aeioubdklmnrst", k=dice.randint(3, 9))).title() for _ in range(2))


def email() -> str:
    return name().lower().replace(" ", ".") + "@example.test"


def ssn() -> str:
    return f"{dice.randint(100, 665)}-{dice.randint(10, 99)}-{dice.randint(1000, 9999)}"


def card() -> str:
    body = "4" + digits(14)
    weighted = (sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(body))
    return f"{body}{-sum(weighted) % 10}"


def iban() -> str:
    account = digits(18)
    return f"DE{98 - int(account + '131400') % 97:02}{account}"


def day() -> str:
    return str(date(1950, 1, 1) + timedelta(days=dice.randrange(25_000)))


def price() -> str:
    return f"{dice.uniform(1, 9999):.2f}"


def note() -> str:
    return f"Please call {name()} on 555-{digits(4)}, or write to {email()} about the order."


@dataclass(frozen=True)
class Use:
    mask: str
    value: Callable[[], str | list[str]]
    types: Sequence[str] = ("text",)
    options: Mapping[str, object] = field(default_factory=dict)

    def toml(self) -> str:
        """JSON's strings, numbers and lists are TOML's too."""
        options = ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.options.items())
        cases = ",\n".join(f"{{ input = {json.dumps(self.value())} }}" for _ in range(BATCH))
        return (
            f'[[tests]]\nmask = "{self.mask}"\ntypes = {json.dumps(self.types)}\n'
            f"options = {{ {options} }}\ncases = [{cases}]\n"
        )


ECHO = Use("echo", lambda: [name(), email(), ssn()], ("text",) * 3)
EXAMPLE = Use("example", name)
FAKES = ("first_name", "last_name", "full_name", "username", "street", "city", "postcode", "company")
STANDARD = (
    *(Use(mask, name) for mask in ("redact", "null", "hash", "fpe", "random", *FAKES)),
    Use("constant", name, options={"value": "unknown"}),
    Use("choice", name, options={"values": ["red", "green", "blue"]}),
    Use("partial", ssn),
    Use("ssn", ssn),
    Use("email", email),
    Use("phone", lambda: f"+1 555 {dice.randint(200, 999)} {digits(4)}"),
    Use("credit_card", card),
    Use("iban", iban),
    Use("ip", lambda: ".".join(str(dice.randrange(1, 224)) for _ in range(4))),
    Use("uuid", lambda: str(uuid.UUID(int=dice.getrandbits(128), version=4)), ("uuid",)),
    Use("date_shift", day, ("date",)),
    Use("date_trunc", day, ("date",)),
    Use("bucket", price, ("numeric",), {"width": 100}),
    Use("noise", price, ("numeric",)),
    Use("lorem", note),
    Use("skeleton", note),
    Use("scrub", note),
    Use("regex", note, options={"pattern": r"\d{3}-\d{4}", "replace": "#"}),
)


def walmask(options: Options, *arguments: str | Path) -> str:
    return measure([options.binary, "plugin", *arguments], VARIABLES)[1]


def bench(options: Options, plugin: Path, uses: Sequence[Use], folder: Path, *more: str) -> list[Figures]:
    """Gives the median of each mask's figures over several runs."""
    cases = folder / "bench.toml"
    cases.write_text("\n".join(use.toml() for use in uses))
    arguments = [
        f"--cases={cases}",
        f"--rows={BATCH}",
        f"--duration-ms={RUN_MS // len(uses)}",
        "--json",
        *more,
    ]
    runs = [json.loads(walmask(options, "bench", plugin, *arguments)) for _ in range(options.runs)]
    if [figures["mask"] for figures in runs[0]] != [use.mask for use in uses]:
        raise BenchError(f"{plugin} has a mask that the benchmark does not time")
    return [
        {key: median(run[index][key] for run in runs) for key in first if "ns_" in key and first[key]}
        | {"mask": first["mask"]}
        for index, first in enumerate(runs[0])
    ]


def build(options: Options, folder: Path, language: str, file: str, echo: str) -> Path:
    plugin = folder / language
    walmask(options, "new", plugin, "--lang", language)
    with (plugin / file).open("a") as source:
        source.write(f"\n{echo}\n")
    if language == "js":
        subprocess.run(["npm", "install", "--silent"], cwd=plugin, check=True)
    walmask(options, "build", plugin)
    return plugin


def main(options: Options) -> None:
    subprocess.run([HERE.parent / "scripts" / "build-plugins", "walmask-std", "probe"], check=True)
    subprocess.run([HERE.parent / "scripts" / "test-venv"], check=True)
    subprocess.run([HERE.parent / "scripts" / "need-node-and-go"], check=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder, built = Path(temporary), BUILD / "plugins"
        plugins = {name: build(options, folder, *source) for name, source in LANGUAGES.items()}
        # With a cache of its own, since Go builds the same component each time.
        variables = VARIABLES | {"XDG_CACHE_HOME": str(folder / "cache")}
        loads = [
            (f"{language}, {when}", measure([options.binary, "plugin", "inspect", plugin], variables)[0])
            for language, plugin in plugins.items()
            for when in ("first", "from the cache")
        ]

        print(f"Batches of {BATCH} rows, the median of {options.runs} runs\n\n| Work | ns a row |\n|---|---|")
        for work, plugin, use in (
            ("Three short columns in and out, Rust", built / "probe.wasm", ECHO),
            *((f"The same, {language}", plugin, ECHO) for language, plugin in plugins.items()),
            *((f"A keyed pseudonym, {language}", plugin, EXAMPLE) for language, plugin in plugins.items()),
        ):
            [figures] = bench(options, plugin, [use], folder, "--mask", use.mask)
            print(f"| {work} | {figures['ns_per_row']:,.0f} |", flush=True)
        print("\n| Loading a plugin | CPU s | Peak MB |\n|---|---|---|")
        for load, cost in loads:
            print(f"| {load} | {cost.cpu_seconds:.2f} | {cost.peak_mb:.0f} |")

        standard = bench(options, built / "walmask_std.wasm", STANDARD, folder, "--built-in")
        rows = [(it["mask"], it["built_in_ns_per_value"], it["ns_per_value"]) for it in standard]
        rows.sort(key=lambda row: row[2] / row[1])
        rows.append(("All, one value each", sum(row[1] for row in rows), sum(row[2] for row in rows)))
        print("\n| Mask | Built in, ns | As wasm, ns | Ratio |\n|---|---|---|---|")
        for mask, built_in, wasm in rows:
            print(f"| {mask} | {built_in:,.1f} | {wasm:,.1f} | {wasm / built_in:.2f} |")


if __name__ == "__main__":
    run_benchmark(main, __doc__)
