"""Number and string types with limits, so that accepted input can always be summed and encoded again."""

from typing import Annotated

from msgspec import Meta

from rota.schemas.base.ids import NAME_PATTERN

MAX_SECONDS = 10 * 366 * 86_400

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]
Whole = Annotated[int, Meta(ge=-(2**31), le=2**31)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Sentence = Annotated[str, Meta(max_length=4096)]
