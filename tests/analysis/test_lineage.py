import json

from lab.analysis.lineage import card
from lab.analysis.lineage.graph import lineage
from lab.config.export import Export
from lab.config.sampling import Sampling
from lab.runs.records import DataSummary
from recorded_runs import make_run

VOTES = DataSummary("abc", "pairs", 90, 10, 100, people={"rater-1": 60, "rater-2": 30}, scorers={"plain": 10})


def ladder(root):
    make_run(root, "tuned", "sft", model="owner/base")
    config = {"seed": 3, "exclude_raters": ["rater-3"], "trl": {"hub_token": "made-up"}}
    make_run(root, "rm", "reward", model="tuned", dataset="taste", data=VOTES, config=config)
    make_run(root, "unrelated", model="tuned")
    return make_run(
        root, "final", "ppo", model="tuned", parents=["tuned", "rm"], rewards=["reward:rm", "you"]
    )


def test_the_graph_leads_from_raters_through_runs_to_the_model(tmp_path):
    graph = lineage(ladder(tmp_path))
    label = {node.id: node.label for node in graph.nodes}
    assert {(label[edge.source], edge.label, label[edge.target]) for edge in graph.edges} == {
        ("owner/base", "start", "tuned"),
        ("rater-1", "60 votes", "taste"),
        ("rater-2", "30 votes", "taste"),
        ("plain", "10 votes", "taste"),
        ("taste", "data", "rm"),
        ("tuned", "start", "rm"),
        ("tuned", "start", "final"),
        ("rm", "reward", "final"),
        ("you", "reward", "final"),
    }
    assert [run.name for run in graph.runs] == ["tuned", "rm", "final"]


def test_what_is_shared_names_no_rater_and_holds_no_token(tmp_path):
    graph = lineage(ladder(tmp_path))
    written = card.card(graph, Export(), card.Usage("write", "chat", sampling=Sampling()), [], [])
    assert "base_model: owner/base" in written and "90 votes by 2 people" in written
    shared = written + json.dumps(card.origin(graph))
    assert "rater-" not in shared and "made-up" not in shared
