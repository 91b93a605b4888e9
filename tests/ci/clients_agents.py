"""The Responses and Messages APIs with their SDKs and two agent frameworks.

tests/ci/clients.sh runs this under pytest. Each client has its defaults, but for the address.
"""

import os

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from clients import ALICE, ANSWER, FACTS, KEY, QUESTION, TOO_LONG, WEATHER, Address, Person
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from bench_server import serve

CONTEXT = 512
# SmolLM2 was not trained to call tools, so the first call is forced.
WEATHER_TOOL = {"name": "get_weather", "description": "Get the weather in a city."}
CITY = Address.model_json_schema() | {"additionalProperties": False}
REPORT = "It is 23 degrees in Paris."


# The frameworks find the server through these variables alone.
@pytest.fixture(scope="module", autouse=True)
def server():
    flags = ("-t", 1, "-c", CONTEXT, "--api-key", KEY, "--temp", 0, "-n", 60)
    with serve(os.environ["SMOLLM2"], *flags) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        patch.setenv("ANTHROPIC_BASE_URL", server.url)
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setenv("ANTHROPIC_API_KEY", KEY)
        agents.set_tracing_disabled(True)
        yield server


@pytest.fixture
def sdk():
    with openai.OpenAI() as client:
        yield client


@pytest.fixture
def claude():
    with anthropic.Anthropic() as client:
        yield client


def message(text=QUESTION, **fields):
    messages = [{"role": "user", "content": text}]
    return {"model": "any", "max_tokens": 60, "messages": messages, **fields}


def validated(reply):
    """The SDKs themselves do not check the fields."""
    type(reply).model_validate(reply.to_dict())
    return reply


def test_three_apis_give_the_same_text(sdk, claude):
    sampled = {"extra_body": {"seed": 7, "temperature": 1.5}}
    request = message("Tell me a story.", max_tokens=20, **sampled)
    chat = sdk.chat.completions.create(**request).choices[0].message.content
    response = sdk.responses.create(
        model="any", input=request["messages"], max_output_tokens=20, **sampled
    )
    assert len(chat) > 20
    assert chat == response.output_text == claude.messages.create(**request).content[0].text


def test_both_sdks_get_the_model(sdk, claude):
    (model,) = claude.models.list()
    assert validated(claude.models.retrieve(model.id)).max_input_tokens == CONTEXT
    assert validated(sdk.models.retrieve(model.id)).context_length == CONTEXT


# ---- Responses


def test_responses_answers(sdk):
    reply = validated(sdk.responses.create(model="any", input=QUESTION))
    assert (reply.output_text, reply.status) == (ANSWER, "completed")
    count = sdk.responses.input_tokens.count(model="any", input=QUESTION)
    assert count.input_tokens == reply.usage.input_tokens
    with sdk.responses.stream(model="any", input=FACTS, text_format=Person) as stream:
        assert stream.get_final_response().output_parsed == ALICE
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        sdk.responses.create(model="any", input=QUESTION, previous_response_id=reply.id)


def test_responses_streams_a_tool_round_trip(sdk):
    def stream(history, choice):
        tools = [{"type": "function", "parameters": CITY, "strict": True, **WEATHER_TOOL}]
        request = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False}
        events = list(sdk.responses.create(model="any", input=history, stream=True, **request))
        for event in events:
            TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
        return events[-1].response

    history = [{"role": "user", "content": WEATHER}]
    (call,) = stream(history, "required").output
    assert Address.model_validate_json(call.arguments).city == "Paris"
    history += [call, {"type": "function_call_output", "call_id": call.call_id, "output": REPORT}]
    assert "23" in stream(history, "auto").output_text


def test_openai_agents_runs_its_first_example():
    agent = agents.Agent(name="Assistant", instructions="Answer in one sentence.")
    assert "Paris" in agents.Runner.run_sync(agent, "What is the capital of France?").final_output


def test_openai_agents_makes_a_tool_round_trip():
    cities = []

    @agents.function_tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return REPORT

    forced = agents.ModelSettings(tool_choice="get_weather")
    agent = agents.Agent(name="Forecaster", tools=[get_weather], model_settings=forced)
    assert "23" in agents.Runner.run_sync(agent, WEATHER).final_output
    assert cities == ["Paris"]


def test_pydantic_ai_makes_a_tool_round_trip():
    def force_once(context):
        return {"tool_choice": ["get_weather"]} if context.run_step == 1 else {}

    agent = pydantic_ai.Agent("openai:any", model_settings=force_once)
    cities = []

    @agent.tool_plain
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return REPORT

    result = agent.run_sync(WEATHER)
    assert result.response.provider_response_id.startswith("resp_")
    assert "23" in result.output
    assert cities == ["Paris"]


# ---- Messages


def test_anthropic_answers(claude):
    reply = validated(claude.messages.create(**message()))
    assert (reply.content[0].text, reply.stop_reason) == (ANSWER, "end_turn")
    count = claude.messages.count_tokens(model="any", messages=message()["messages"])
    assert count.input_tokens == reply.usage.input_tokens + reply.usage.cache_read_input_tokens
    with claude.beta.messages.stream(**message(stop_sequences=["Rome", " is"])) as stream:
        assert "".join(stream.text_stream) == "The capital of France"
        assert stream.get_final_message().stop_sequence == " is"
    for event in claude.messages.create(**message(stream=True)):
        validated(event)
    assert claude.messages.parse(**message(FACTS, output_format=Person)).parsed_output.age == 31


def test_anthropic_makes_a_tool_round_trip(claude):
    request = message(WEATHER, tools=[{"input_schema": CITY, **WEATHER_TOOL}])
    forced = {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}
    reply = validated(claude.messages.create(**request, **forced))
    with claude.messages.stream(**request, **forced) as stream:
        (call,) = stream.get_final_message().content
    assert reply.stop_reason == "tool_use"
    assert call.input == reply.content[0].input == {"city": "Paris"}
    result = {"type": "tool_result", "tool_use_id": call.id, "content": REPORT}
    request["messages"] += [
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [result]},
    ]
    assert "23" in claude.messages.create(**request).content[0].text


def test_anthropic_gets_its_own_errors(claude):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        claude.messages.create(**message(TOO_LONG))
    with pytest.raises(anthropic.AuthenticationError) as caught:
        claude.with_options(api_key=KEY[:-1]).messages.create(**message())
    assert caught.value.body["error"]["type"] == "authentication_error"
