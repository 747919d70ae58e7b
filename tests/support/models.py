"""Output types for tests, in a module that workers can import too."""

from typing import Literal

from pydantic import BaseModel, Field


class Triage(BaseModel):
    summary: str
    category: Literal["billing", "bug", "other"]
    urgency: int = Field(ge=1, le=5)


class Refund(BaseModel):
    action: Literal["refund"]
    amount: float = Field(gt=0, le=500)


class Escalate(BaseModel):
    action: Literal["escalate"]
    team: str = "support"


class Customer(BaseModel):
    name: str = Field(min_length=1, max_length=40)
    vip: bool = False


class Decision(BaseModel):
    """Nested, with defaults, bounds, a union and an optional field."""

    summary: str
    customer: Customer
    step: Refund | Escalate
    confidence: int = Field(default=50, ge=0, le=100)
    note: str | None = None
