"""What GPUs put in the inbox. Each item's detail has `gpu`, which names its kind.

A request's `gist` is its summary without what Allow and Deny mean, for buttons that say so
themselves. Its `text` is all that a terminal shows before a yes.
"""

import contextlib
import shlex

import msgspec

from ..errors import TooMany
from ..inbox import Inbox, Kind, Sender, Status
from ..wire import Json
from . import serving
from .markets import Offer
from .records import Fault, Job, Machine
from .views import Cost
from .wording import dollars, hardware, span

TOPIC = "gpu"


def _sender(project: str | None) -> Sender:
    return Sender("gpu", "GPU", f"gpu {project or ''}", project)


def _name(machine: Machine) -> str:
    return machine.config.served_name if machine.config else machine.label


class Cards:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def ask_to_rent(
        self, job: Job, offer: Offer, machine: Machine | None, secrets: list[str]
    ) -> str:
        """`machine` is the one to go on with or, if the job recreates, the one to replace."""
        quote, consent = job.quote, job.asked
        assert quote and consent
        config, price = job.config, f"{dollars(quote.usd_per_hour)}/h"
        is_local, is_new = quote.provider == "local", job.recreate or machine is None
        if machine and not is_new and machine.is_up:
            change, title = "limits", f"Keep {config.served_name} running with new limits?"
        elif is_local:
            change, title = "run", f"Run {config.served_name} on this machine?"
        elif is_new:
            change, title = "rent", f"Rent {hardware(quote)} for {price}?"
        else:
            change, title = "start", f"Start {hardware(quote)} again for {price}?"
        sentences = [f"To serve {config.model.id}, asked by {job.by}."]
        if job.fault:
            sentences.append(job.fault.message)
        if is_local:
            sentences.append("It is free, and runs outside any sandbox.")
        if quote.download_usd:
            sentences.append(f"Its download costs about {dollars(quote.download_usd)}.")
        if consent.usd_per_hour > quote.usd_per_hour:
            most = dollars(consent.usd_per_hour)
            sentences.append(f"If the host fails, another is tried at up to {most}/h.")
        if machine and is_new:
            sentences.append("The present machine is destroyed first, with its disk.")
        sentences.append(_ending(job))
        summary, serves = " ".join(sentences), shlex.join(serving.command(config, offer))
        unshown = is_local or bool(secrets)  # the summary alone is too little to go by
        lines = [summary, *[f"It runs: {serves}"] * unshown]
        lines += [f"It is given the secret {secret}." for secret in secrets]
        detail = {
            "gpu": "rent",
            "change": change,
            "text": "\n".join(lines),
            "offer": msgspec.to_builtins(quote),
            "model": config.model.id,
            "image": config.compute.image,
            "serves": serves,
            "secrets": secrets,
            "configHash": config.digest,
            "unshown": unshown,
        }
        return self._ask(job.project, title, summary, detail, "rent")

    def ask_to_keep(self, machine: Machine, seconds: float, at: float) -> None:
        assert machine.config
        lock = span(machine.config.lifecycle.lock.default_ttl)
        cost = f", and costs {dollars(machine.usd_per_hour)}/h" * bool(machine.usd_per_hour)
        gist = f"It has been idle{cost}."
        summary = f"{gist} Allow keeps it up for {lock}. With no answer, it stops."
        title = f"{_name(machine)} stops in {span(seconds)}. Keep it up?"
        detail = {"gpu": "keep", "gist": gist, "stopsAt": round(at * 1000), "lock": lock}
        self._ask(machine.project, title, summary, detail, f"keep {machine.label}")

    def ask_about_stray(self, machine: Machine, market: str) -> None:
        gist = (
            f"{market} has the machine {machine.remote_id} ({hardware(machine.offer)}) with the "
            f"label {machine.label}, and no project here knows it. It costs "
            f"{dollars(machine.usd_per_hour)}/h. Portside on another computer may have rented it."
        )
        summary = f"{gist} Allow destroys it with its disk; Deny leaves it alone."
        detail = {"gpu": "stray", "gist": gist, "label": machine.label, "unshown": True}
        self._ask(None, "Destroy a machine that no project knows?", summary, detail, machine.label)

    def withdraw(self, project: str | None, ref: str, why: str) -> None:
        if card := self._inbox.waiting(_sender(project).key).get(ref):
            self._inbox.withdraw(card, "Withdrawn", why)

    def ready(self, machine: Machine, job: Job) -> None:
        cost = f"at {dollars(machine.usd_per_hour)}/h" if machine.usd_per_hour else "for free"
        summary = f"On {hardware(machine.offer)}, {cost}. {_ending(job)}"
        self._tell(machine.project, "ready", f"{_name(machine)} is ready", summary, "ok")

    def stopped(self, machine: Machine, cost: Cost) -> None:
        summary = f"It stopped {machine.reason}."
        if machine.offer.usd_per_hour:
            daily = dollars(machine.offer.stopped_usd_per_hour * 24)
            summary += (
                f" It has cost {dollars(cost.total_usd)} so far, and its disk costs {daily} a day."
            )
        self._tell(machine.project, "stopped", f"{_name(machine)} stopped", summary, "ok")

    def destroyed(self, machine: Machine, cost: Cost) -> None:
        summary = f"It was destroyed {machine.reason}."
        summary += f" It cost {dollars(cost.total_usd)} in all." * bool(cost.total_usd)
        title = f"The machine for {_name(machine)} is gone"
        self._tell(machine.project, "destroyed", title, summary, "ok")

    def failed(self, project: str | None, title: str, fault: Fault) -> None:
        self._tell(project, "failed", title, fault.message, "failed", logTail=fault.log_tail)

    def warn(self, machine: Machine, kind: str, title: str, summary: str) -> None:
        self._tell(machine.project, kind, title.replace("{}", _name(machine)), summary, "attention")

    def _ask(self, project: str | None, title: str, summary: str, detail: Json, ref: str) -> str:
        sender = _sender(project)
        return self._inbox.waiting(sender.key).get(ref) or self._inbox.ask(
            sender, Kind.PERMISSION, title, summary, detail, topic=TOPIC, ref=ref
        )

    def _tell(
        self, project: str | None, kind: str, title: str, summary: str, status: Status, **more: str
    ) -> None:
        with contextlib.suppress(TooMany):
            detail = {"gpu": kind, **more}
            self._inbox.tell(_sender(project), title, summary, status=status, detail=detail)


def _ending(job: Job) -> str:
    life, budget = job.config.lifecycle, job.config.budget.max_session_cost_usd
    ends = [f"{span(life.idle_timeout)} idle"] if life.auto_stop and life.idle_timeout else []
    ends += [f"{span(life.max_lifetime)} in all"] if life.max_lifetime else []
    ends += [f"{dollars(budget)} spent"] if budget is not None else []
    warning = "" if life.auto_stop and life.idle_timeout else "It does NOT stop when idle. "
    return warning + (f"It stops after {' or '.join(ends)}." if ends else "Only your caps stop it.")
