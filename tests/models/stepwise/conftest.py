import pytest

from retinue.models.stepwise import model, questions, similarity
from tests.models.stepwise.script import Script


@pytest.fixture
def script(monkeypatch):
    """Stands in for llama.cpp, and for the embedder: a text is near a tool if it names it."""
    script = Script()

    async def is_llama_cpp(endpoint):
        return {}

    def cosines(texts, tools):
        return [[0.5 * (tool.name in text.split()) for tool in tools] for text in texts]

    monkeypatch.setattr(questions, "continue_text", script.continue_text)
    monkeypatch.setattr(questions.WireModel, "complete", script.chat)
    monkeypatch.setattr(model, "template_abilities", is_llama_cpp)
    monkeypatch.setattr(similarity, "_cosines", cosines)
    return script
