"""Range queries. An answer is whole, or it is an error."""

import math
from contextlib import suppress

import httpx
import msgspec
from msgspec import Raw, Struct, field

from persist.errors import PersistError, Unavailable
from persist.model.text import cut
from persist.runtime.credentials import client_tls, read_token
from persist.settings.prometheus import PrometheusSettings, pairs_of

_TIMEOUT = httpx.Timeout(130, connect=10)  # longer than its own limit on a query, which it reports
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": "1"}  # for Thanos, and VictoriaMetrics
_HINTS = {
    401: "Check --prometheus-token-file, and whether it needs a tenant in --prometheus-header.",
    403: "Check the rights of --prometheus-token-file.",
    404: "Check the path in --prometheus: /api/v1 must lie under it.",
}
_decode_values = msgspec.json.Decoder(list[tuple[float, str]]).decode


class TooLarge(Unavailable):
    """The query passed one of the store's limits. One over less time may not."""


class Series(Struct, gc=False):
    labels: dict[str, str] = field(name="metric")
    values: Raw  # most are of pods that nobody asks about

    def points(self) -> list[tuple[int, float]]:
        """Those that are numbers."""
        with suppress(ValueError, msgspec.DecodeError):
            return [(round(at), it) for at, text in _decode_values(self.values) if math.isfinite(it := float(text))]
        return []


class _Data(Struct):
    result: list[Series] | None = None


class _Answer(Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = field(default=False, name="isPartial")


class Prometheus:
    """It blocks. Whatever goes wrong with a query raises Unavailable, since the setup may yet be mended."""

    def __init__(self, settings: PrometheusSettings) -> None:
        assert settings.prometheus
        url = httpx.URL(settings.prometheus)
        self.name = f"Prometheus at {url.copy_with(userinfo=b'')}"
        self.labels = pairs_of(settings.prometheus_label)
        self._token_file = settings.prometheus_token_file
        trust = client_tls(settings.prometheus_ca_file, "--prometheus-ca-file")
        headers = pairs_of(settings.prometheus_header)
        self._http = httpx.Client(base_url=url, headers=headers, verify=trust, timeout=_TIMEOUT)

    def close(self) -> None:
        self._http.close()

    def query(self, expression: str, first: int, last: int, step: int) -> list[Series]:
        """At each step from `first` to `last`, which are Unix seconds."""
        form = {"query": expression, "start": first, "end": last, "step": step, **_WHOLE_ANSWERS}
        try:
            response = self._http.post("api/v1/query_range", data=form, headers=self._authorization())
        except httpx.ReadTimeout:
            raise TooLarge(f"{self.name} did not answer in time.") from None
        except httpx.HTTPError as error:
            hint = " Give its CA in --prometheus-ca-file." if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
            raise Unavailable(f"{self.name} cannot be reached: {error or type(error).__name__}.{hint}") from None
        answer, code = _Answer("unreadable"), response.status_code
        with suppress(msgspec.DecodeError):
            answer = msgspec.json.decode(response.content, type=_Answer)
        if code in (413, 422, 504) or "timed out" in answer.error:
            raise TooLarge(f"{self.name} refused a query: {cut(answer.error, 300) or response.reason_phrase}")
        if answer.status != "success" or not answer.data:
            said = cut(answer.error, 300) or _HINTS.get(code) or ("That is not its API." if code < 400 else "")
            raise Unavailable(f"{self.name} answered {code} {response.reason_phrase}. {said}".strip())
        if answer.warnings or answer.is_partial:
            raise Unavailable(f"{self.name} gave only part of an answer. {cut(' '.join(answer.warnings or ()), 300)}")
        return answer.data.result or []

    def _authorization(self) -> dict[str, str]:
        if not self._token_file:
            return {}
        try:
            return {"Authorization": f"Bearer {read_token(self._token_file, '--prometheus-token-file')}"}
        except PersistError as error:
            raise Unavailable(str(error)) from None
