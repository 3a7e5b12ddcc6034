"""A battle's episode metrics, which battle/battle.cpp and battle/metrics.cpp compute."""

from simyard.metrics import PERCENT, Metric

METRICS = {
    "score": Metric(
        "Enemy hit points removed",
        PERCENT,
        "The share of the enemies' total health and shield that is gone at the end.",
    ),
    "dead_allies": Metric("Allies killed", "units", "The number of allies that died."),
    "dead_enemies": Metric("Enemies killed", "units", "The number of enemies that died."),
    "healing": Metric("Healing", "hit points", "The health that allied healers restored."),
    # The rest need the option behaviours.
    "survival": Metric("Survival time", "steps", "The mean number of steps that an ally lived."),
    "spacing_before": Metric(
        "Spacing before contact",
        "cells",
        "The mean distance from an ally to its nearest ally, before the first shot.",
    ),
    "spacing_in_contact": Metric(
        "Spacing in contact",
        "cells",
        "The mean distance from an ally to its nearest ally, within 2 game seconds of any shot.",
    ),
    "tough_in_front": Metric(
        "Healthier ally in front",
        PERCENT,
        "In contact, the share of ally pairs whose healthier unit is nearer to an enemy.",
    ),
    "focus": Metric(
        "Focus fire",
        PERCENT,
        "In steps with two or more shots, the share of shots at the most targeted enemy.",
    ),
    "focus_by_chance": Metric(
        "Focus fire by chance",
        PERCENT,
        "The focus fire that results if each shot has a random target among those in range.",
    ),
    "overkill": Metric(
        "Overkill",
        PERCENT,
        "The share of the allies' damage that exceeded the target's hit points or hit a dead unit.",
    ),
    "covers": Metric(
        "Covers",
        "events",
        "How often an ally under half health moved away and its attacker chose a healthier one.",
    ),
    "retreats": Metric(
        "Retreats",
        "events",
        "How often most of a team under half health moved away for two consecutive steps.",
    ),
    "regroups": Metric("Regroups", "events", "The retreats after which an ally fired again."),
    "hit_and_run": Metric(
        "Hit and run",
        PERCENT,
        "The share of shots fired between two moves away from an enemy that targets the shooter.",
    ),
    "blocked": Metric(
        "Blocked moves",
        PERCENT,
        "The share of moves that covered under half their distance, unless the unit accelerates.",
    ),
    "patient_health": Metric(
        "Health when healed",
        PERCENT,
        "The share of its health that a healed unit had, weighted by the amount healed.",
    ),
    "healing_to_*": Metric(
        "Healing to *", PERCENT, "The share of the healing that went to units of type *."
    ),
}
