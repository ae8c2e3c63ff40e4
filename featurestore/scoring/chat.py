"""Asking a language model, at an OpenAI-compatible endpoint, for a class's concepts."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from featurestore.errors import FeaturestoreError
from featurestore.notices import notice
from featurestore.plumbing.text import clean_text

KEY_VARIABLE = "FEATURESTORE_LLM_KEY"
_QUESTION = (
    "List {count} visual features that help to recognise {name!r} in {domain}. "
    "Write each as a short phrase on a line of its own, and write nothing else."
)
_ASKS = 3
_BUSY = (429, 500, 502, 503, 504, 529)
_ATTEMPTS, _LONGEST_WAIT = 7, 300
_LONGEST_ANSWER, _SHORTEST_PHRASE, _LONGEST_PHRASE = 100_000, 3, 200


def phrases(answer: str) -> list[str]:
    """The entries of a list that a language model wrote, without bullets, numbers and chatter."""
    lines = re.sub(r"(?s)<think>.*?</think>", "", answer[:_LONGEST_ANSWER]).splitlines()
    bullet = r"\s*(?:[-*•]|\d+[.)])\s+"
    if any(re.match(bullet, line) for line in lines):
        lines = [line for line in lines if re.match(bullet, line)]
    plain = (re.sub(f"^{bullet}|[*`]", "", line).strip(" \t\"'.,") for line in lines)
    sized = (line for line in plain if _SHORTEST_PHRASE <= len(line) <= _LONGEST_PHRASE)
    return [clean_text(line, "the answer") for line in sized if not line.endswith(":")]


def _seconds_to_wait(response: httpx.Response, attempt: int) -> float:
    """Retry-After holds either seconds or a date."""
    asked = response.headers.get("Retry-After", "")
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return float(asked)
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds())
    return 2**attempt


def _post(client: httpx.Client, body: object) -> httpx.Response:
    for attempt in range(_ATTEMPTS):
        response = client.post("chat/completions", json=body)
        if response.status_code not in _BUSY:
            return response
        seconds = _seconds_to_wait(response, attempt)
        if seconds > _LONGEST_WAIT or attempt == _ATTEMPTS - 1:
            break
        notice(f"{client.base_url} answered {response.status_code}, and is asked again in {seconds:.0f} s.")
        time.sleep(seconds)
    raise FeaturestoreError(f"{client.base_url} is busy ({response.status_code}). Check your quota, or try later.")


def _ask(client: httpx.Client, model: str, question: str) -> str:
    try:
        response = _post(client, {"model": model, "messages": [{"role": "user", "content": question}]})
        if not response.is_success:
            raise FeaturestoreError(
                f"{client.base_url} answered {response.status_code}. Check --llm, {KEY_VARIABLE}, "
                "and that the address ends as the provider's does, often in /v1."
            )
        return str(response.json()["choices"][0]["message"]["content"] or "")
    except httpx.HTTPError as error:
        raise FeaturestoreError(f"Can't reach {client.base_url} ({error}). Check --endpoint.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise FeaturestoreError(f"{client.base_url} doesn't answer as an OpenAI-compatible endpoint does.") from error


def ask_for_concepts(client: httpx.Client, model: str, name: str, *, count: int, domain: str) -> list[str]:
    found: dict[str, str] = {}
    for _ in range(_ASKS):
        if len(found) < count:
            answer = _ask(client, model, _QUESTION.format(count=count, name=name, domain=domain))
            found |= {phrase.casefold(): phrase for phrase in phrases(answer)}
    return list(found.values())[:count]
