"""Frameworks' names for model providers, as the GenAI conventions spell them."""

from __future__ import annotations

_SPELLINGS = {
    "aws.bedrock": "bedrock aws amazon_bedrock amazon_bedrock_converse bedrock_converse",
    "gcp.gemini": "gemini google google_genai google_gla",
    "gcp.vertex_ai": "vertex vertex_ai vertex_ai_beta vertexai google_vertex google_vertexai",
    "azure.ai.openai": "azure azure_openai",
    "azure.ai.inference": "azure_ai azure_ai_inference",
    "ibm.watsonx.ai": "ibm watsonx",
    "anthropic": "claude",
    "cohere": "cohere_chat",
    "mistral_ai": "mistral mistralai",
    "x_ai": "xai grok",
}
_STANDARD = {each: name for name, listed in _SPELLINGS.items() for each in listed.split()}


def provider_name(name: str) -> str:
    """A provider that the conventions do not list keeps its own name."""
    return _STANDARD.get(name.lower().replace("-", "_"), name.lower())
