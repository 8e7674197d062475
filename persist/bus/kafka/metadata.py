"""Version 10 of Kafka's Metadata request, which has topic IDs. aiokafka stops at version 5."""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

_TEXT, _NUMBERS = CompactString("utf-8"), CompactArray(Int32)
_UUID = Schema(("high", Int64), ("low", Int64))


def _flexible(**fields: Any) -> Schema:
    return Schema(*fields.items(), tagged_fields=())


class _MetadataResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = _flexible(
        throttle_time_ms=Int32,
        brokers=CompactArray(_flexible(node_id=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=CompactArray(
            _flexible(
                error_code=Int16,
                name=_TEXT,
                topic_id=_UUID,
                is_internal=Boolean,
                partitions=CompactArray(
                    _flexible(
                        error_code=Int16,
                        index=Int32,
                        leader=Int32,
                        epoch=Int32,
                        replicas=_NUMBERS,
                        isr=_NUMBERS,
                        offline=_NUMBERS,
                    )
                ),
                operations=Int32,
            )
        ),
        operations=Int32,
    )


class _MetadataV10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _MetadataResponse
    SCHEMA = _flexible(
        topics=CompactArray(_flexible(topic_id=_UUID, name=_TEXT)),
        create=Boolean,
        cluster_operations=Boolean,
        topic_operations=Boolean,
    )


class TopicIdRequest(Request[_MetadataV10]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topic: str) -> None:
        self._topic = topic

    def build(self, _: type[_MetadataV10]) -> _MetadataV10:
        return _MetadataV10([((0, 0), self._topic)], False, False, False)
