"""A project's agent, in a module that workers import too."""

from pydantic_ai import Agent, ModelRetry, RunContext

from tests.support.models import Triage

tool_runs = []


def triage_agent(model, output_type=Triage, **options):
    agent = Agent(
        model,
        output_type=output_type,
        deps_type=str,
        instructions="Triage the ticket.",
        model_settings={"max_tokens": 321},
        defer_model_check=True,
        **options,
    )

    @agent.instructions
    def tenant(ctx: RunContext[str]) -> str:
        return "You work for " + ctx.deps

    @agent.system_prompt
    def signature(ctx: RunContext[str]) -> str:
        return "Sign as " + ctx.deps

    @agent.tool_plain
    def refund(order: int) -> str:
        """Refund an order."""
        tool_runs.append(order)
        return "Refunded."

    @agent.output_validator
    def not_rude(ctx: RunContext[str], output):
        if ctx.deps and ctx.deps in getattr(output, "summary", ""):
            raise ModelRetry(f"Do not name {ctx.deps}.")
        return output

    return agent
