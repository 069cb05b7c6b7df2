"""Export a trail's runs as OpenTelemetry spans, under the GenAI conventions.

export("audit.db", "https://collector.example.com:4318")
"""

from sealtrail.extras import needs_extra

with needs_extra("otel", "OpenTelemetry"):
    from sealtrail.otel.collector import ExportFailed
    from sealtrail.otel.exporting import Exported, export

__all__ = ["ExportFailed", "Exported", "export"]
