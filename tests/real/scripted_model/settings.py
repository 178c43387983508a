"""The settings and variables that point each agent at the server, as its user would set them."""

import json
from pathlib import Path

from .tools import Json

CODEX_CONFIG = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features.apps = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def write_json(path: Path, settings: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings, indent=2))


def claude(url: str, home: Path) -> dict[str, str]:
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }


def codex(url: str, home: Path) -> dict[str, str]:
    codex_home = home / ".codex"
    codex_home.mkdir(exist_ok=True)
    (codex_home / "config.toml").write_text(CODEX_CONFIG.format(url=url))
    return {"CODEX_HOME": str(codex_home), "OPENAI_API_KEY": "dummy"}


def gemini(url: str, home: Path) -> dict[str, str]:
    settings = {
        "general": {"maxAttempts": 1, "enableAutoUpdate": False},
        "model": {"name": "gemini-2.5-pro"},
        "privacy": {"usageStatisticsEnabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    write_json(home / ".gemini/settings.json", settings)
    return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}


def opencode(url: str, home: Path) -> dict[str, str]:
    model = {
        "limit": {"context": 200_000, "output": 8_000},
        # USD for a million tokens, so a reply with no cached tokens costs 0.002.
        "cost": {"input": 10, "cache_read": 1, "output": 50},
        "reasoning": True,
        "variants": {level: {"reasoningEffort": level} for level in ("low", "medium", "high")},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "env": ["SCRIPTED_API_KEY"],
        "options": {"baseURL": f"{url}/opencode/v1"},
        "models": {"small": model, "large": model},
    }
    settings = {
        # OpenCode rewrites a file that lacks this key.
        "$schema": "https://opencode.ai/config.json",
        "model": "scripted/small",
        "provider": {"scripted": provider},
    }
    write_json(home / ".config/opencode/opencode.json", settings)
    return {"SCRIPTED_API_KEY": "dummy", "OPENCODE_DISABLE_MODELS_FETCH": "1"}


def openclaw(url: str, home: Path) -> dict[str, str]:
    model = {
        "reasoning": True,
        "compat": {"supportsReasoningEffort": True, "supportsUsageInStreaming": True},
        "contextWindow": 200_000,
        "maxTokens": 8_000,
        "cost": {"input": 10, "cacheRead": 1, "cacheWrite": 0, "output": 50},
    }
    provider = {
        "baseUrl": f"{url}/openclaw/v1",
        "apiKey": "dummy",
        "api": "openai-completions",
        "models": [model | {"id": name, "name": name} for name in ("small", "large")],
    }
    settings = {
        "models": {"providers": {"scripted": provider}},
        "agents": {"defaults": {"model": {"primary": "scripted/small"}}},
    }
    write_json(home / ".openclaw/openclaw.json", settings)
    no_retries = {"retry": {"provider": {"maxRetries": 0}}}
    write_json(home / ".openclaw/agents/main/agent/settings.json", no_retries)
    return {}


AGENTS = {agent.__name__: agent for agent in (claude, codex, gemini, opencode, openclaw)}


def agent_env(agent: str, url: str, home: Path) -> dict[str, str]:
    """Prepare `home` and return the variables that point an agent at the server."""
    home.mkdir(parents=True, exist_ok=True)
    return {"HOME": str(home), "NO_BROWSER": "1"} | AGENTS[agent](url, home)
