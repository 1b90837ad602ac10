"""The weights and thresholds of matching."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class TracingConfig:
    """The parameters of sharpening an object's outline and of tracing it.

    Lengths are in pixels of the object's canvas, and strengths are from 0 to 1.
    """

    canvas_size: int = 352
    """The longer side of the object's box on its canvas."""
    point_spacing: float = 2.0
    """The distance between the points of an outline, and the pen's step."""
    border_tolerance: float = 3.5
    """An outline that is this near the canvas's border is where the frame cuts the object."""

    # Outlines (outline.py)

    min_outline_area: float = 450.0
    """A smaller hole or secondary part has no outline."""
    normal_smoothing: float = 2.0
    """The sigma, in points, of the filter on a boundary before its normals are taken."""
    snap_radius: int = 12
    """The maximum distance by which a boundary moves."""
    snap_distance_penalty: float = 0.3
    """The edge strength that moving by the whole radius costs."""
    snap_step_penalty: float = 0.03
    """The edge strength that a squared difference between adjacent points' offsets costs."""
    min_snap_depth_ratio: float = 0.6
    """A point that moves inwards must end at least this fraction of that distance deep in the mask."""
    outline_smoothing: float = 1.5
    """The sigma, in points, of the filter on a snapped outline."""

    # Strokes (tracing.py)

    min_outline_strength: float = 0.06
    """Below this edge strength an outline is faint."""
    min_border_outline_strength: float = 0.4
    """Replaces that near the border, where a mask often stops just short of the frame."""
    max_faint_outline_length: float = 40.0
    """A longer stretch of faint outline is not drawn, because the mask is probably wrong there."""
    mask_margin: int = 4
    """How far outside the mask edges are traced."""
    max_plain_background_deviation: float = 0.075
    """Below this standard deviation of the brightness outside the mask, the background is plain."""
    min_unmasked_strength: float = 0.35
    """On a plain background, edges of this strength are traced outside the mask too."""
    edge_gamma: float = 0.6
    """The exponent that boosts faint edges."""
    background_sigma: float = 6.0
    """The sigma of the local mean of the edge map, which is high in a texture."""
    background_weight: float = 0.7
    """The fraction of that mean that is subtracted."""
    gradient_weight: float = 0.6
    """The weight of the photo's gradients in a ridge's strength. The detector's edges have the rest."""
    gradient_gain: float = 1.3
    """The strength of the strongest gradients."""
    gradient_sigma: float = 1.4
    """The sigma of the filter on the photo before its gradients are taken."""
    gradient_context_sigma: float = 14.0
    """The sigma of the local mean by which they are divided, which is high in fur."""
    min_gradient_support: float = 0.4
    """The fraction of a gradient that counts where the detector sees no edge."""
    gradient_support_gain: float = 5.0
    """The increase of that fraction with the detector's response."""
    min_seed_strength: float = 0.4
    """The strength from which a line may start, relative to the object's strongest edges."""
    min_line_strength: float = 0.25
    """The relative strength down to which a line continues."""
    turn_penalty: float = 0.1
    """The fraction of its strength that the pen's sharpest turn loses."""
    max_gap_steps: int = 2
    """The number of consecutive faint steps that a line bridges."""
    line_separation: int = 4
    """The minimum distance between parallel lines."""
    max_overlap_steps: int = 5
    """The number of consecutive steps that a line may take on another, which lets it cross one."""
    min_loop_steps: int = 6
    """A line ends where it returns to a position after more steps than this."""
    outline_clearance: float = 4.0
    """An inner line's length counts only where it is this much further than `line_separation` from the outline."""
    waviness_weight: float = 7.0
    """The penalty on an inner line's salience, per radian that it bends back and forth at each point."""
    min_length: float = 9.0
    """The minimum length of a stroke."""
    min_salience: float = 1.5
    """The minimum of an inner line's length times its squared mean strength."""
    max_inner_length: float = 2400.0
    """No further inner line is added once they have this total length."""
    full_detail_size: float = 0.6
    """An object whose longer side is a smaller fraction of the photo's gets proportionally less of that length."""
    max_inner_stroke_count: int = 36
    """The maximum number of inner lines."""
    line_smoothing: float = 1.4
    """The sigma, in points, of the filter on an inner line."""
    simplification_tolerance: float = 0.3
    """The distance by which a stroke may change when its redundant points are removed."""

    # Eyes and noses (tracing.py)

    spot_radii: tuple[float, ...] = (2.7, 4.4, 7.0, 11.0)
    """The radii of the dark spots to look for."""
    spot_surround_ratio: float = 2.0
    """The distance of a spot's surroundings, in radii."""
    spot_brightness_offset: float = 0.25
    """A spot's contrast is relative to the brightness of its surroundings plus this."""
    min_spot_contrast: float = 0.24
    """The minimum of that contrast."""
    max_spot_count: int = 4
    """An object with more spots has a pattern, and none is drawn."""


@dataclass(frozen=True, kw_only=True)
class FittingConfig:
    """The parameters of placing a sketch on its object. Distances are fractions of the diagonal of the object's box."""

    # The initial placement (placement.py)

    max_stretch: float = 1.3
    """The maximum ratio between the scales of a sketch's axes, before any warp."""
    max_mirror_distance_ratio: float = 0.85
    """With `fit="box"`, a sketch is mirrored if that reduces its distance to the outline to less than this fraction."""
    frame_tolerance: float = 0.015
    """A box that ends within this fraction of the photo's side from its border touches the frame."""
    person_height_per_width: float = 3.2
    """A whole person's height, in multiples of the width of the torso's mask."""
    min_visible_fraction: float = 0.45
    """At least this fraction of a figure's height is inside the frame."""
    max_overshoot: float = 0.1
    """How far a warped sketch may pass the box, as a fraction of the box's side."""
    simplification_tolerance: float = 0.001
    """The distance by which a stroke may change when its redundant points are removed."""

    # Areas and samples (target.py)

    grid_size: int = 48
    """The number of cells along each side of the box."""
    grid_margin: int = 8
    """The number of further cells on each side."""
    max_gap: int = 5
    """The widest gap between strokes, in cells, that still encloses an area."""
    segments_per_diagonal: int = 50
    """A sketch is subdivided into segments no longer than the diagonal divided by this, so that they can bend."""
    outline_point_count: int = 72
    """The number of points on each outline."""
    line_point_count: int = 40
    """The number of points on a sketch's lines."""
    traced_point_count: int = 128
    """The number of points on the object's traced lines."""

    # Registration (warping.py)

    field_grid_size: int = 5
    """The number of Gaussian basis functions along each axis."""
    min_field_aspect_ratio: float = 0.5
    """The field spans at least this fraction of the box's longer side on both axes."""
    round_count: int = 7
    """The number of rounds of matching and regression."""
    initial_radius: float = 0.09
    """The sigma of soft matching in the first round."""
    final_radius: float = 0.02
    """That sigma in the last round."""
    direction_exponent: int = 4
    """The higher it is, the more nearly parallel two outlines must be to match."""
    outlier_weight: float = 0.02
    """The affinity of a point with no match at all."""
    line_weight: float = 0.6
    """The weight of a point on an inner line, relative to one on the outline."""
    similarity_penalty: float = 0.002
    """The ridge penalty on every affine parameter."""
    distortion_penalty: float = 0.006
    """The further penalty on stretching and shearing."""
    field_penalty: float = 0.03
    """The penalty on the displacement field."""
    max_local_anisotropy: float = 2.2
    """The maximum ratio between the local scales of a warp in any two directions."""
    max_local_scale: float = 2.4
    """The maximum factor by which a warp enlarges or shrinks any part, which also rules out folds."""

    # The legibility guard (placement.py)

    warp_strengths: tuple[float, ...] = (1.0, 0.65, 0.35)
    """The fractions of a warp to try, in order. If the sketch is legible at none, it is not warped."""
    max_legibility_loss: float = 1.0
    """A warp may lower a sketch's legibility by this much."""
    sufficient_legibility: float = 0.0
    """It may lower it further, down to this."""
    min_embedding_similarity: float = 0.6
    """The minimum cosine between the embeddings of a sketch before and after its warp."""


@dataclass(frozen=True, kw_only=True)
class RankingConfig:
    """Every parameter of filtering, retrieving, scoring, selecting and placing sketches.

    A candidate's score is the cosine similarity of its embedding with that of the object's edges, plus the weighted
    terms below. The weights were tuned on the fitted halves of the benchmark sets.

    Runs do not store the config, so changing a default requires incrementing their `ALGORITHM_VERSION`. No cache key
    needs to include it.

    Attributes:
        frame_edge_size: The size in pixels of the square on which `EdgeMapMatcher` detects edges.
        object_edge_size: The same for `RerankingMatcher`.

        min_pool_size: The legibility filter keeps at least this many sketches of a pool, over all splits.
        person_keep_factor: Multiplies the fraction of sketches to keep for people, since most yoga sketches are on a
            mat or upside down.
        max_legibility_margin: Legibility is `min(margin, max_legibility_margin)` plus
            `log(probability + legibility_probability_floor)`, for the fields of `LegibilityScores`.
        legibility_probability_floor: Bounds the penalty for a low probability in that formula.
        person_score_offset: The `LegibilityScores.person` at which a stick figure's legibility is 0.
        max_person_legibility: The cap on that legibility. Among clear figures, the pose must decide.
        person_fill_weight: The legibility that a stick figure loses if the lower half of its silhouette is filled.
            What a figure encloses below its head is a mat, or crossed legs.
        min_head_score: A sketch can match a close-up of a head if its `LegibilityScores.head` is at least this.
        max_body_score: A sketch can match a whole animal if that score is at most this.

        candidate_count: The number of nearest neighbors to retrieve from each index, for each view.
        extra_candidates_per_match: Added to `candidate_count` for each of the k matches.
        min_rotated_elongation: Rotated sketches are tried if the ratio of a mask's principal axes exceeds this.
        min_rotation_degrees: A smaller rotation is not tried, since fitting makes it.

        hubness_weight: Penalizes similarity to the pool's centroid. A sketch that is near the centroid is near
            everything, and would match every photo.
        centroid_sample_size: The maximum number of sketches that the centroid is computed from.
        rotation_penalty: The cost of a quarter turn. It grows with the square root of the angle.
        mirror_penalty: The cost of mirroring a sketch.
        custom_mirror_penalty: Replaces that in a pool with no Quick, Draw! sketch, which may show these very photos.
        aspect_ratio_weight: Penalizes the absolute log ratio of the sketch's aspect ratio to the box's.
        stretch_cost: The relative weight of the part of that log ratio that placement removes by stretching. The
            remainder leaves the box partly empty.
        silhouette_weight: Rewards the IoU of the sketch's silhouette with the object's mask.
        legibility_weight: Rewards legibility, since in a hard category even the filtered pool has poor sketches.
        name_weight: Replaces that for a borrowed sketch, and rewards its similarity to the object's name.
        head_mismatch_penalty: Subtracted if the object is a close-up of a head, and the sketch is not a head.
        body_mismatch_penalty: Subtracted if the object is a whole animal, and the sketch is not.

        shortlist_size: The number of candidates that are reranked by parts.
        min_shortlist_per_match: Raises `shortlist_size` to this many for each match.
        coarse_similarity_weight: Rewards the similarity of the coarse descriptors, only in choosing the shortlist.
        parts_weight: Rewards a candidate's coefficient in the ridge regression of the object's grid descriptor.
        view_parts_weight: Penalizes a view by how much lower its grid similarity is than in the sketch's best view.
        global_embedding_weight: The weight of the global embeddings, relative to the grids, in that regression.
        ridge_regularization: The L2 penalty of that regression. The lower it is, the less a candidate gains from
            what it shares with the others.

        near_duplicate_similarity: A candidate is a near-duplicate of a selected one if the cosine similarity of their
            embeddings exceeds this.
        near_duplicate_penalty: Subtracted from a near-duplicate's priority for selection, but not from its score.

        fitted_count: The number of candidates that are fitted, from which the k matches are chosen.
        fitted_iou_weight: Rewards the IoU of what a fitted sketch encloses with the mask.
        fitted_outline_weight: Penalizes the distance between their outlines.
        fitted_legibility_weight: Rewards the legibility of a fitted sketch of the object's own category.

        fitting: The parameters of placement.
        tracing: The parameters of outlines and traced sketches.
    """

    # Query features.
    frame_edge_size: int = 256
    object_edge_size: int = 256

    # Pools and the legibility filter.
    min_pool_size: int = 10
    person_keep_factor: float = 0.4
    max_legibility_margin: float = 2.5
    legibility_probability_floor: float = 1e-3
    person_score_offset: float = 5.0
    max_person_legibility: float = 3.0
    person_fill_weight: float = 6.0
    min_head_score: float = 1.8
    max_body_score: float = 0.6

    # Retrieval.
    candidate_count: int = 1000
    extra_candidates_per_match: int = 4
    min_rotated_elongation: float = 2.0
    min_rotation_degrees: int = 20

    # Scoring.
    hubness_weight: float = 0.1
    centroid_sample_size: int = 500
    rotation_penalty: float = 0.2
    mirror_penalty: float = 0.08
    custom_mirror_penalty: float = 0.25
    aspect_ratio_weight: float = 0.45
    stretch_cost: float = 0.5
    silhouette_weight: float = 0.8
    legibility_weight: float = 0.22
    name_weight: float = 3.0
    head_mismatch_penalty: float = 3.0
    body_mismatch_penalty: float = 1.2

    # Reranking by parts.
    shortlist_size: int = 160
    min_shortlist_per_match: int = 2
    coarse_similarity_weight: float = 0.7
    parts_weight: float = 10.0
    view_parts_weight: float = 3.0
    global_embedding_weight: float = 0.1
    ridge_regularization: float = 8.0

    # Selection.
    near_duplicate_similarity: float = 0.95
    near_duplicate_penalty: float = 10.0

    # Ranking after fitting.
    fitted_count: int = 16
    fitted_iou_weight: float = 2.0
    fitted_outline_weight: float = 8.0
    fitted_legibility_weight: float = 0.2

    fitting: FittingConfig = field(default_factory=FittingConfig)
    tracing: TracingConfig = field(default_factory=TracingConfig)
