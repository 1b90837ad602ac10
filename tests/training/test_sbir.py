"""Training both sides of a photo search, with a fake photo model and without pretrained weights."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.commands import run_cli
from support.fake_models import install_fake_models
from support.judged_run import rewrite_rows
from support.runs import get_sorted_rows
from support.synthetic import SKETCHES
from torch import nn

import sketchpair
from sketchpair import Encoder, Searcher, train
from sketchpair.errors import CorruptDataError, InputWarning, InvalidArgumentError, OutputExistsError
from sketchpair.models.descriptors import GLOBAL_DIM, GRID_CHANNELS, GRID_DIM, GridDescriptor
from sketchpair.models.encoders import backbones, photo_networks
from sketchpair.models.encoders.retrieval_head import Adapter
from sketchpair.retrieval.photo_search import PhotoSearcher
from sketchpair.retrieval.scoring import compute_bank_hubness, whiten_query
from sketchpair.runtime import onnx_session
from sketchpair.runtime.torch_session import load_torch_network
from sketchpair.training import adapters, query_bank, retrieval_backbones
from sketchpair.training.adapters import CELL_CONTRAST, TrainableAdapter, compute_hubness, compute_similarities
from sketchpair.training.data import TrainingData
from sketchpair_hub.upload import publish

pytestmark = pytest.mark.filterwarnings("ignore:Pairs not used")


class TinySiglip(nn.Module):
    """Has the outputs of `TunableSiglip`, from one convolution."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 16, 16)

    def forward(self, images):
        tokens = self.patches(images.permute(0, 3, 1, 2) / 255).permute(0, 2, 3, 1)
        return nn.functional.normalize(tokens.mean((1, 2)).repeat(1, 96)), tokens.repeat(1, 1, 1, 192)


def install_fakes(monkeypatch):
    """Also run the networks in torch, because converting each new encoder to ONNX takes longer than training it."""
    install_fake_models(monkeypatch)
    monkeypatch.setattr(onnx_session, "load_onnx_network", lambda spec, *_: load_torch_network(spec, "cpu", False))
    monkeypatch.setattr(query_bank, "BANK_SIZE", 12)
    monkeypatch.setattr(query_bank, "MIN_TRUSTED_SAMPLE_SIZE", 12)
    for module in (photo_networks, retrieval_backbones):
        monkeypatch.setattr(module, "TunableSiglip", TinySiglip)
    monkeypatch.setattr("sketchpair.models.pretrained.PretrainedModel.download", lambda _: None)
    monkeypatch.setattr(retrieval_backbones, "download_imagenet_weights", lambda _: None)
    monkeypatch.setattr(photo_networks, "create_timm_model", lambda name, _: backbones.create_timm_model(name, False))


@pytest.fixture(scope="module", autouse=True)
def fake_models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SKETCHPAIR_CACHE", str(tmp_path_factory.mktemp("cache")))
        install_fakes(monkeypatch)
        yield


@pytest.fixture(scope="module")
def train_briefly(split_run):
    return partial(train, "sbir", run=split_run, steps=2, batch_size=4, mix="human,traced")


@pytest.fixture(scope="module")
def trained_directory(split_run, tmp_path_factory, fake_models):
    directory = tmp_path_factory.mktemp("sbir")
    arguments = ["--run", split_run.folder, "--out", directory, "--max-steps", 25, "--batch-size", 16]
    assert run_cli("train", "sbir", *arguments, "--set", "learning_rate=0.02", "--set", "mix=traced").exit_code == 0
    return directory


def create_descriptors(count, seed):
    flat_vectors = np.random.default_rng(seed).standard_normal((count, GRID_DIM + GLOBAL_DIM), np.float32)
    flat_vectors[:, GRID_DIM:] /= np.linalg.norm(flat_vectors[:, GRID_DIM:], axis=1, keepdims=True)
    return GridDescriptor.from_flat(flat_vectors)


def compute_trace_mrr(run, encoder):
    """Return the mean reciprocal rank of each training photo in a search with its traced sketch.

    The student describes the queries, because it predicts the real SigLIP and not the fake one.
    """
    index, student = PhotoSearcher(run, None, "cpu", encoder).index, Encoder.load(encoder)
    rows = [row for row in get_sorted_rows(run) if row["rank"] == 1 and row["split"] == "train"]
    traces = [sketchpair.Sketch.from_row(row | {"strokes": row["traced_strokes"]}) for row in rows]
    queries = next(student.iter_descriptors(traces))
    rankings = [[match.photo for match in index.search(queries[i], 99)] for i in range(len(rows))]
    return np.mean([1 / (1 + ranking.index(row["photo"])) for ranking, row in zip(rankings, rows)])


def test_the_loss_uses_the_score_of_the_search(monkeypatch):
    monkeypatch.setattr(adapters, "_CHUNK_SIZE", 3)
    sketches, objects, bank = create_descriptors(3, 0), create_descriptors(4, 1), create_descriptors(30, 2)
    scaled = GridDescriptor(objects.grid, 0.3 * objects.global_embedding)
    similarities = whiten_query(sketches).compute_similarities(scaled.quantized_grid, scaled.coarse_vector)
    expected = similarities - [compute_bank_hubness(scaled[row], whiten_query(bank)) for row in range(4)]
    sketches, objects, bank = (torch.from_numpy(batch.flat_vector) for batch in (sketches, objects, bank))
    scores = compute_similarities(sketches, objects, 0.3) - compute_hubness(compute_similarities(bank, objects, 0.3))
    assert scores.numpy() == pytest.approx(expected, abs=5e-4)


def test_a_saved_adapter_equals_the_trained_one():
    rng, descriptors, module = np.random.default_rng(0), create_descriptors(2, 0), TrainableAdapter(3, CELL_CONTRAST)
    mean = create_descriptors(1, 1).flat_vector[0] / 2
    module.load_adapter(Adapter(mean, *(rng.normal(0, 0.1, (size, size)) for size in (GRID_CHANNELS, GLOBAL_DIM))))
    saved = Adapter(**{name: tensor.numpy() for name, tensor in module.get_tensors("", torch.tensor(mean)).items()})
    expected = module(torch.from_numpy(descriptors.flat_vector - mean)).detach().numpy()
    assert np.allclose(saved(descriptors).flat_vector, expected, atol=1e-5)


@pytest.mark.slow
def test_training_changes_both_adapters_and_not_the_student(trained_directory, split_run):
    encoder, student = Encoder.load(trained_directory), Encoder.load("distil")
    assert encoder.head.sketch_adapter.grid_weight.any() and encoder.head.photo_adapter.grid_weight.any()
    weights = load_file(encoder.weights_path)
    assert all(torch.equal(weights[name], tensor) for name, tensor in load_file(student.weights_path).items())
    assert str(split_run.folder.parent) not in json.dumps(encoder.training)


@pytest.mark.slow
def test_the_trained_search_ranks_photos_higher_for_their_traces(trained_directory, split_run):
    assert compute_trace_mrr(split_run, trained_directory) > compute_trace_mrr(split_run, "distil")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["small", "large", "compact"])
def test_search_pair_and_publish_take_each_recipe(recipe, train_briefly, image_directory, gallery_path, tmp_path):
    encoder = train_briefly(tmp_path / "encoder", recipe)
    directory, options = encoder.weights_path.parent, {"edges": "canny"}
    default_matches, matches = (
        Searcher(photos=image_directory, encoder=name, **options)(SKETCHES[0], 9) for name in (None, directory)
    )
    assert {match.photo for match in matches} == {match.photo for match in default_matches}
    assert abs(matches[0].score - default_matches[0].score) > 1e-3
    photo = next(image_directory.glob("cat/*"))
    assert sketchpair.pair_image(photo, k=1, sketches=gallery_path, encoder=directory, **options)
    publish(directory, "me/search", dry_run=tmp_path / "upload")
    assert "photo side" in (tmp_path / "upload/README.md").read_text()
    assert Encoder.load(tmp_path / "upload").fingerprint == encoder.fingerprint


@pytest.mark.slow
def test_a_compact_search_loads_no_siglip_or_detector(train_briefly, image_directory, tmp_path, monkeypatch):
    train_briefly(tmp_path / "encoder", "compact")
    for name in ("FakePhotoModel.prepare", "FakePhotoModel.encode_images", "FakeDetector.__init__"):
        monkeypatch.setattr(f"support.fake_models.{name}", lambda *_: pytest.fail("a large network was used"))
    assert len(Searcher(photos=image_directory, encoder=tmp_path / "encoder", edges="canny")(SKETCHES[0], 9)) == 4


@pytest.mark.slow
def test_a_resumed_run_equals_an_uninterrupted_one(train_briefly, tmp_path):
    assert train_briefly(tmp_path / "resumed", max_minutes=0).training["steps_done"] == 1
    resumed, uninterrupted = train_briefly(tmp_path / "resumed"), train_briefly(tmp_path / "uninterrupted")
    assert resumed.fingerprint == uninterrupted.fingerprint


@pytest.mark.slow
def test_init_continues_from_the_adapters(trained_directory, train_briefly, tmp_path):
    encoder = train_briefly(tmp_path, init=trained_directory, learning_rate=1e-9)
    expected = Encoder.load(trained_directory).head.photo_adapter.grid_weight
    assert np.allclose(encoder.head.photo_adapter.grid_weight, expected, atol=1e-4)


@pytest.mark.slow
def test_a_bank_of_paired_sketches_in_few_categories_is_discounted(
    trained_directory, train_briefly, tmp_path, monkeypatch
):
    monkeypatch.setattr(query_bank, "includes_quickdraw", lambda _: True)
    head, full_head = train_briefly(tmp_path, mix="traced").head, Encoder.load(trained_directory).head
    assert (head.bank_strength, full_head.bank_strength) == (0, 1)
    assert np.allclose(2 * head.photo_adapter.mean, full_head.photo_adapter.mean, atol=1e-6)


@pytest.mark.slow
def test_only_the_users_own_sketches_are_aligned(train_briefly, gallery_path, tmp_path, monkeypatch):
    monkeypatch.setattr(query_bank, "includes_quickdraw", lambda _: True)
    plain = train_briefly(tmp_path / "plain", learning_rate=1e-9)
    aligned = train_briefly(tmp_path / "aligned", learning_rate=1e-9, sketches=gallery_path)
    assert aligned.training["aligned_sketches"] > plain.training["aligned_sketches"] == 0
    assert (
        np.abs(aligned.head.photo_adapter.grid_weight).max() > 0.1 > np.abs(plain.head.photo_adapter.grid_weight).max()
    )
    with pytest.raises(OutputExistsError):
        train_briefly(tmp_path / "plain", learning_rate=1e-9, sketches=gallery_path)


@pytest.mark.slow
def test_a_format_2_encoder_searches_with_an_unscaled_global_embedding(trained_directory, image_directory, tmp_path):
    directory = shutil.copytree(trained_directory, tmp_path / "encoder")
    config_path, weights_path = directory / "config.json", directory / "model.safetensors"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"format_version": 2}))
    tensors = load_file(trained_directory / "model.safetensors")
    global_scale = tensors.pop("retrieval_head.global_scale").item()
    del tensors["retrieval_head.sketch_adapter.cell_weight"]
    save_file(tensors, weights_path)
    assert 0 < global_scale < 1
    for encoder, expected in [(directory, 1), (trained_directory, global_scale)]:
        features = PhotoSearcher(image_directory, "canny", "cpu", encoder).index.features
        assert np.linalg.norm(features.coarse_vectors[0, -GLOBAL_DIM:]) == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_a_run_without_traces_trains_on_its_human_sketches(split_run, copy_run, tmp_path):
    run = rewrite_rows(copy_run(split_run), lambda row: {"traced_strokes": None})
    with pytest.warns(InputWarning, match="no traced"):
        kinds = train("sbir", tmp_path / "encoder", run=run, steps=1, batch_size=4).training["kinds"]
    assert kinds["human"] > kinds["traced"] == 0


def test_a_format_1_encoder_keeps_its_sketch_adapter(tmp_path):
    student = Encoder.load("distil")
    shutil.copytree(student.weights_path.parent, tmp_path, dirs_exist_ok=True)
    config_path, weights_path = tmp_path / "config.json", tmp_path / "model.safetensors"
    config_path.write_text(config_path.read_text().replace('"adapted": false', '"adapted": true'))
    with pytest.raises(CorruptDataError):
        _ = Encoder.load(tmp_path).head
    adapter = {"adapter.grid": -2 * torch.eye(GRID_CHANNELS), "adapter.meaning": torch.zeros(GLOBAL_DIM, GLOBAL_DIM)}
    save_file(load_file(student.weights_path) | adapter, weights_path)
    adapted, plain = (next(encoder.iter_descriptors(SKETCHES[:1])) for encoder in (Encoder.load(tmp_path), student))
    assert np.allclose(adapted.grid, -plain.grid, atol=1e-6)
    assert Encoder.load(tmp_path).adapt_photo(plain) is plain


def test_a_very_small_gallery_is_discounted():
    sketches = SKETCHES[:1] * query_bank.MIN_TRUSTED_SAMPLE_SIZE
    assert query_bank.QueryBank(sketches, sketches).get_strengths() == (1, 1)
    assert query_bank.QueryBank(sketches[1:], sketches[1:]).get_strengths() == (0.5, 0)


def test_sbir_needs_a_run(tmp_path):
    with pytest.raises(InvalidArgumentError, match="`run`"):
        train("sbir", tmp_path, sketches=TrainingData(SKETCHES[::2], SKETCHES[1::2]))


def test_other_methods_reject_a_run(tmp_path):
    with pytest.raises(InvalidArgumentError, match="`run`"):
        train("byol", tmp_path / "out", run=tmp_path / "run")
