"""Skill origins come from the fields of events, not from their text."""

from asa_garage.runs.origins import get_skill_origins


def make_added_skill(name, iteration, sequence=()):
    return {"name": name, "sequence": list(sequence), "success_rate": None, "iteration": iteration}


def test_origins_use_only_structured_fields():
    trained = {"kind": "trained", "iteration": 3, "name": "turn", "family": [], "comparison": None}
    searched = {"kind": "searched", "iteration": 7, "passed": True, "comparison": None}
    kept = {"kind": "kept", "iteration": 9, "reason": "it helps"}
    origins = get_skill_origins(
        {
            "skills_added": [
                make_added_skill("turn", 3, ["left", "left"]),
                make_added_skill("open", 7),
                make_added_skill("grab", 7),
                make_added_skill("manual", 11),
            ],
            "events": [
                trained | {"primitive_steps": 100},
                kept | {"iteration": 5, "name": "turn", "tested_skills": ["turn"]},
                searched | {"primitive_steps": 200},
                kept | {"name": "open", "tested_skills": ["open", "grab"]},
            ],
        }
    )
    assert [origin["primitive_steps"] for origin in origins.values()] == [100, 200, 200, 0]
    assert [name for name in origins if origins[name].get("searched")] == ["open", "grab"]
    assert [origin.get("probation") for origin in origins.values()] == [
        "kept, as it helps",
        "kept, as it helps. Those figures are for open and grab together",
        None,
        None,
    ]
