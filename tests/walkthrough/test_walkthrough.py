import inspect
from textwrap import dedent
from xml.etree import ElementTree

import pytest
import torch
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset

from playground import Chat, InputError, load_config, load_model, load_tokenizer, probe, rollout, sample, trained_toy
from playground.model.moe import Router
from playground.model.sampler import seed_at
from playground.parallel.layout import Layout
from playground.parallel.planner import _pretend
from playground.parallel.sharding import empty_model
from playground.walkthrough import draft_passes, plot_meshes, plot_passes, show, show_source
from playground.walkthrough.meshes import holdings
from playground.walkthrough.views import inlined


def test_source_is_the_librarys_own():
    whole = "# playground/model/moe.py: Router.forward\n" + dedent(inspect.getsource(Router.forward)).rstrip()
    assert show_source("model/moe.py", "Router.forward").code == whole
    assert show_source("model/moe.py", "MoE", "Router.forward").code.endswith(f"\n\n{whole}")
    lines = show_source("model/moe.py", "Router.forward", start="if replay", end="experts =").code.splitlines()
    assert [line.split()[0] for line in lines] == ["#", "if", "experts"] and lines[1].startswith("if")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["moe.py"], {}, "no file"),
        (["model/moe.py", "forward"], {}, "It has .*Router.forward"),
        (["model/moe.py", "Router"], {"start": "nonsense"}, "No line"),
        (["model/moe.py", "Router"], {"start": "def balance", "end": "def forward"}, "No line"),
    ],
)
def test_source_that_has_moved_is_an_error(arguments, options, message):
    with pytest.raises(InputError, match=message):
        show_source(*arguments, **options)


@pytest.mark.parametrize("layout", [Layout(1, 2, 4, 4), Layout(2, 4, 2, 2)])
def test_the_mesh_picture_shows_the_slices_that_sharding_gives(layout):
    config = load_config(None, str(layout).split())
    with _pretend(config, 16) as world:
        block = empty_model(config.model.architecture, world).decoder.blocks[1]
        weights = {"Non-expert": block.attention.out.weight, "Expert": block.mlp.experts.down}
        for kind, (replicas, pieces) in holdings(layout, 16).items():
            weight, mesh = weights[kind], weights[kind].device_mesh.mesh
            for rank in range(16):
                place = (mesh == rank).nonzero()[0].tolist()
                size, offset = _compute_local_shape_and_global_offset(
                    weight.shape, mesh.shape, place, weight.placements
                )
                assert (replicas[rank], pieces[rank]) == (place[0], offset[0] // size[0])
    titles = [axes.get_title() for axes in plot_meshes(config, 16).axes]
    assert f"1/{layout.dense_shard} " in titles[0] and "2 copies, and a rank holds 1/8 " in titles[1]


@torch.no_grad()
def test_the_passes_add_up_to_plain_sampling():
    toy = trained_toy(None)
    model, chat = load_model(toy.run), Chat(load_tokenizer(toy.run))
    prompt = chat.opening("Find the value of UNIT.") + chat.header
    passes = draft_passes(model, prompt, 3, max_new_tokens=40, seed=seed_at(5, 0))
    assert [token for each in passes for token in each.kept] == sample(model, [prompt], 40, seed=5)[0].tokens
    assert all(guesses[: len(kept) - 1] == kept[:-1] and guesses[: len(kept)] != kept for guesses, kept in passes)
    assert len(passes) < 40 and any(len(guesses) >= len(kept) for guesses, kept in passes)
    assert len(plot_passes(passes, chat).axes[0].texts) == sum(len(each.guesses) + 1 for each in passes)


def test_rules_move_onto_the_elements_that_they_pick():
    sheet = "<style>.a .b { x; } .b { y; } /* no {} */ .a > i, .b.c { z; } .a i:hover { no; }</style>"
    html = '<p class="a"><i><i class="b" style="own"></i></i></p><i class="b c"></i><i></i>'
    elements = ElementTree.fromstring(f"<root>{inlined(sheet + html)}</root>").iter("i")
    assert [each.get("style") for each in elements] == ["z;", "y; x; own", "y; z;", None]


def test_a_view_needs_no_style_sheet_and_keeps_text_as_text():
    model, text = load_model(trained_toy(None).run), '</div><style>.pg-text { x }</style><b style="y">'
    episode = rollout(model, 0, {"agent.max_turns": 2}, forced={1: text})
    for subject in episode, probe(model, episode, 0, text):
        root = ElementTree.fromstring(show(subject)._repr_html_())
        assert not root.findall(".//style") and text in [each.text for each in root.iter()]
        assert all("white-space: pre-wrap" in each.get("style") for each in root.iterfind(".//*[@class='pg-text']"))
