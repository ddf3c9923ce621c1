"""The tables that are made from benchmarks/results/measurements."""

from typing import NamedTuple

from benchmarks.publishing.markdown import markdown_table
from benchmarks.publishing.measurements import CommandRun, Measurements
from benchmarks.publishing.pivot import DISPLAY_NAMES, Pivot, fill, tables_with_commands, with_cores


class MeasuredBlock(NamedTuple):
    measurement: str
    pivots: list[Pivot]

    def markdown(self, measurements: Measurements) -> str:
        return tables_with_commands(self.pivots, measurements.get(self.measurement, []))


def _block(measurement: str, *pivots: Pivot) -> MeasuredBlock:
    return MeasuredBlock(measurement, list(pivots))


def _study(study: str, title: str, figures: dict[str, str | tuple[str, ...]]) -> Pivot:
    """Returns a table with a line for each variant that the study compares."""
    return Pivot({title: "{variant}"}, figures, {"study": study})


_MODEL = {"Model": "{model}"}
_SEQUENCE = _MODEL | {"Sequence": "{sequence}"}
_RANK1_AND_MAP = "{rank1:.1f} / {mAP:.1f}"
_SCORES: dict[str, str | tuple[str, ...]] = {"Rank-1": "{rank1:.1f}", "mAP": "{mAP:.1f}", "Flat mAP": "{flat_mAP:.1f}"}
_RECIPE = {"Recipe": "{recipe}", "Data": "{data}", "Image size": "{image_size}", "Epochs": "{epochs}"}
_FUSION = {"Recipe": "{recipe}", "Seeds": "{seeds}", "Model": "{model}", "Epochs": "{epochs}"}
_FUSION_SCORES: dict[str, str | tuple[str, ...]] = {
    "{data}, rank-1": "{rank1:.1f}",
    "{data}, flat mAP": "{flat_mAP:.1f}",
    "{data}, mAP": ("{mAP:.1f} ± {mAP_std:.1f}", "{mAP:.1f}"),
}
_SEPARATION = "{separation_before:.1f}, {separation_after:.1f}"
_VERDICT = _MODEL | {"False-accept rate": "{false_accept_rate}", "Query": "{query}", "Cameras": "{data}"}
_VERDICT_RATES = {
    "Present: `match`": "{present_match:.1f}%",
    "Present: `absent`": "{present_absent:.1f}%",
    "Strangers: `match`": "{strangers_match:.1f}%",
    "Strangers: `absent`": "{strangers_absent:.1f}%",
    "True hits: `unlikely`": "{true_hits_unlikely:.1f}%",
}
_NIGHT = _MODEL | {
    "Scenes": "{scenes}",
    "Footage": "{footage}",
    "Detector": "{detector}",
    "Keyframes": "{keyframe_seconds} s",
    "Files": "{file_seconds} s",
    "Workers": "{workers}",
}

MEASURED_BLOCKS = {
    "install": _block("install", Pivot({}, {"Seconds to install": "{seconds}"})),
    "link_prediction": _block(
        "link_prediction", Pivot({"Arguments": "`{arguments}`"}, {"MRR": "{mrr:.3f}", "Minutes, about": "{minutes}"})
    ),
    "decomposition": _block(
        "decomposition",
        Pivot({"HOOI": "{method}"}, {"Seconds": "{seconds:.1f}", "Relative error": "{relative_error:.6f}"}),
    ),
    "model_speedup": _block(
        "model_speedup",
        Pivot(
            _MODEL | {"Precision": "{precision}"},
            {
                "Dead in each mode": "{dead_0:.1f}%, {dead_1:.1f}%, {dead_2:.1f}%",
                "vs stock dense": "{stock_dense:.2f}x",
                "vs stock pruned": "{stock_pruned:.2f}x",
                "vs ours dense": "{ours_dense:.2f}x",
            },
            {"pass": "forward + backward"},
        ),
    ),
    "recipes": _block(
        "train",
        Pivot(
            _RECIPE | {"Embedding": "{embedding}"},
            {
                "Size": ("{identity_size} + {attribute_size}", "{size}"),
                "Rank-1": "{rank1:.1f}",
                "Rank-5": "{rank5:.1f}",
                "mAP": "{mAP:.1f}",
                "mINP": "{mINP:.1f}",
            },
        ),
        Pivot(
            _RECIPE,
            {
                "Time, with scoring": ("{minutes} minutes on {cores}", "{seconds} s on {cores}"),
                "Dead slices": "{dead_slices:.0f}%",
                "TPR at an FPR of 0.001": "{tpr_at_fpr_0_001:.1f}",
                "mAP before training": "{untrained_mAP:.1f}",
            },
        ),
        Pivot(
            _RECIPE,
            {
                "Attributes: accuracy by binary column": "{accuracy:.1f}",
                "Always the majority": "{majority_accuracy:.1f}",
                "F1": "{f1:.1f}",
                "Lin et al.'s score": "{group_accuracy:.1f}",
            },
        ),
    ),
    "recipe_parts": _block(
        "recipe_parts", Pivot({"Recipe": "{recipe}", "Data": "{data}", "Variant": "{variant}"}, _SCORES)
    ),
    "transfer": _block(
        "transfer",
        Pivot(_MODEL, {"{data}": _RANK1_AND_MAP}),
        Pivot({"Crops a core-second": "{model}"}, {"{runtime}": "{crops_per_second:,.0f}"}),
    ),
    "int8": _block(
        "int8",
        Pivot(
            _MODEL | {"Data": "{data}"},
            {
                "float32": "{float32_mAP:.1f} / {float32_flat_mAP:.1f}",
                "int8": "{int8_mAP:.1f} / {int8_flat_mAP:.1f}",
                "Only the gallery in int8": "{mixed_mAP:.1f} / {mixed_flat_mAP:.1f}",
                "Half the gallery in int8": "{half_mAP:.1f} / {half_flat_mAP:.1f}",
                "Cosine": "{cosine:.4f}",
            },
        ),
        Pivot(_MODEL, {"Crops": "{crops}", "Indexing, {precision}": "{seconds:.0f} s"}),
    ),
    "attribute_search": _block(
        "attribute_search",
        Pivot(_MODEL | {"Labels": "{labels}"}, {"{attribute}": "{mAP:.1f}"}),
        Pivot(_MODEL, {"Seconds a crop": "{seconds_per_crop:.2f}"}),
    ),
    "fusion": _block("accuracy", Pivot(_FUSION, _FUSION_SCORES, {"split": "test"})),
    "fusion_on_validation": _block("accuracy", Pivot(_FUSION, _FUSION_SCORES, {"split": "validation"})),
    "adapting": _block(
        "adapt",
        Pivot(
            {"Start": "{start}", "Cameras": "{data}"},
            {
                "Crops": "{crops}",
                "{stage}": _RANK1_AND_MAP,
                "Time of `adapt`": "{minutes:.0f} minutes on {cores}",
            },
        ),
    ),
    "adapting_on_few": _block(
        "adapt",
        Pivot(
            {"Start": "{start}", "Crops": "{subset}"},
            {"Separation, before and after": _SEPARATION, "mAP": "{mAP:.1f}"},
        ),
    ),
    "adapting_check": _block(
        "adapting_check",
        Pivot(
            _MODEL | {"Cameras": "{cameras}", "Outcome": "{outcome}"},
            {
                "Runs": "{runs}",
                "Change in mAP on those cameras": "{least_gain:+.1f} to {most_gain:+.1f}",
                "Runs that lost": "{runs_that_lost}",
                "Change between that camera and another": "{least_gain_across:+.0f} to {most_gain_across:+.0f}",
            },
        ),
    ),
    "adapting_memory": _block(
        "adapting_memory",
        Pivot({"Crops": "{crops}"}, {"Peak GB, beside the images": "{peak_gb}", "Minutes, about": "{minutes}"}),
    ),
    "studies": _block(
        "study",
        _study("ablation", "Ablation", _SCORES | {"Live fusion parameters": "{fusion_parameters_millions:.2f}M"}),
        _study("sparsity", "Dead in each mode", _SCORES),
        _study("roc", "ROC", {"TPR at an FPR of {fpr}": "{tpr:.1f}"}),
        _study(
            "confidence", "True pairs", {"Mean cosine": "{cosine:.3f}", "Lead over the best wrong one": "{lead:.3f}"}
        ),
        _study(
            "attributes",
            "Attributes",
            {
                "Accuracy": "{accuracy:.1f}",
                "Always the majority": "{majority_accuracy:.1f}",
                "F1": "{f1:.1f}",
                "Points above the majority": ("{least_lead:+.0f} to {most_lead:+.0f}", "{lead:+.0f}"),
            },
        ),
        _study("lambdas", "Weight of the loss", {"mAP at {weight}": "{mAP:.1f}"}),
        _study("lambdas, chosen", "The best weights by rank-1, together", _SCORES),
        _study(
            "few-labels",
            "Attribute stream",
            _SCORES | {"Attribute F1": "{f1:.1f}", "Attribute search mAP": "{search_mAP:.1f}"},
        ),
    ),
    "large_set": _block(
        "large_set", Pivot({"Images": "{images}", "Identities": "{identities}"}, {"Peak GB": "{peak_gb}"})
    ),
    "scoring": _block(
        "scoring",
        Pivot({"As large as": "{test_set}", "Queries x gallery": "{size}"}, {"{job}": "{seconds} s, {peak_gb:.1f} GB"}),
        Pivot({"Scorer, at Market-1501's size": "{scorer}"}, {"Seconds": "{seconds:.1f}"}),
    ),
    "agreement": _block(
        "agreement",
        Pivot(
            _MODEL | {"Data": "{data}", "torchreid": "{torchreid}", "Embedding": "{embedding}"},
            {"mAP: {scorer}": "{mAP:.5f}", "Rank-1: {scorer}": "{rank1:.5f}"},
        ),
    ),
    "search": _block(
        "search", Pivot({"Job": "{job}"}, {"{items} items": ("{milliseconds:.0f} ms", "{seconds} s", "{peak_gb} GB")})
    ),
    "upgrade": _block("upgrade", Pivot({"Items": "{items}"}, {"Seconds to convert": "{seconds}"})),
    "verdicts": _block(
        "verdicts",
        Pivot(_VERDICT | {"Index": "{index}"}, _VERDICT_RATES, {"query": "one crop"}),
        Pivot(_VERDICT | {"Index": "{index}"}, _VERDICT_RATES, {"query": "all crops on one camera"}),
    ),
    "sighting_verdicts": _block(
        "sighting_verdicts", Pivot(_VERDICT | {"People in the index": "{people}"}, _VERDICT_RATES)
    ),
    "erasing": _block(
        "erasing",
        Pivot(
            _SEQUENCE | {"Tracked again with": "{tracked_again_with}"},
            {"Erasures": "{erasures}", "The person came back": "{came_back}", "Another was lost": "{lost_another}"},
        ),
    ),
    "bystanders": _block(
        "bystanders",
        Pivot(
            _SEQUENCE | {"Detections": "{detections}"},
            {
                "Scenes with a bystander": "{scenes_with_bystander} of {scenes}",
                "Stills with one": "{stills_with_bystander} of {stills}",
            },
        ),
    ),
    "feedback": _block(
        "feedback",
        Pivot(
            {"Model": "{model}", "Data": "{data}"},
            {
                "Queries": "{queries}",
                "No feedback": "{without:.1f}",
                "Confirming": "{confirming:.1f}",
                "Confirming and rejecting": "{both:.1f}",
                "Gain": "{gain:.1f}",
            },
        ),
    ),
    "exports": _block(
        "exports",
        Pivot(
            _SEQUENCE | {"Detections": "{detections}"},
            {
                "Frames": "{frames}",
                "With a bystander apart": "{apart}",
                "With one who overlaps": "{overlapping}",
                "Of those, not listed": "{overlapping_unlisted}",
                "Listed": "{listed}",
                "Subject shown": "{subject_shown:.0f}%",
                "Frames a second": "{frames_per_second:.0f}",
            },
        ),
    ),
    "serving": _block(
        "serving",
        Pivot(
            {"Sightings": "{items}", "Job": "{job}"},
            {"{load}": "{median:.0f} ms ({worst:.0f})"},
            implied_labels=["Sightings"],
        ),
        Pivot({"Sightings": "{items}"}, {"Erased by age": "{erased}", "Seconds": "{seconds:.1f}"}),
    ),
    "tracking": _block(
        "tracking",
        Pivot(
            {"Sequence": "{sequence}", "Detections": "{detections}"},
            {"{rival}": "{idf1:.1f}", "Ours, {model}": "{idf1:.1f}"},
        ),
    ),
    "sightings": _block(
        "sightings",
        Pivot(
            _SEQUENCE | {"Camera": "{camera}", "Boxes": "{boxes}"},
            {
                "{pace}": "{people_with_sighting} of {people} ({sightings_per_person:.1f})",
                "With two people": "{mixed_tracks} of {tracks}",
            },
        ),
    ),
    "segments": _block(
        "sightings",
        Pivot(
            _SEQUENCE | {"Camera": "{camera}", "Boxes": "{boxes}", "Segments": "{segment_seconds} s"},
            {"Sightings, whole": "{whole}", "In segments": "{in_segments}", "The same in both": "{in_both}"},
        ),
    ),
    "night_recall": _block(
        "night_recall",
        Pivot(_SEQUENCE, {"{detector}": "{people_with_sighting} of {people}"}),
        Pivot(
            _MODEL | {"Detector": "{detector}"},
            {"Other tracks": "{other_tracks}"},
            {"sequence": "all"},
            implied_labels=_MODEL,
        ),
    ),
    "night_skipping": _block(
        "night_skipping",
        Pivot(
            _SEQUENCE | {"Detector": "{detector}", "Videos": "{videos}"},
            {"People": "{people}", "Lost by motion detection": "{lost}", "With a sighting": "{people_with_sighting}"},
        ),
    ),
    "night": _block(
        "night",
        Pivot(
            _NIGHT,
            {
                "CPU time, {bit_rate} bit rate": "{cpu_time_of_decoding:.2f}",
                "A night, hours": "{night_hours:.1f}",
                "Largest process, GB": "{peak_gb:.1f}",
            },
        ),
        Pivot(
            _NIGHT | {"Bit rate": "{bit_rate}"},
            {
                "Speed-up, against `--workers {against_workers}`": "{speedup:.2f}x",
                "The same sightings": "{same_sightings}",
            },
            implied_labels=["Model", "Scenes", "Keyframes", "Files", "Bit rate"],
        ),
        Pivot(
            _MODEL | {"Scenes": "{scenes}", "Keyframes": "{keyframe_seconds} s", "Files": "{file_seconds} s"},
            {"CPU time in the command's own process": "{least_main_share:.0f}% to {most_main_share:.0f}%"},
            implied_labels=_NIGHT,
        ),
    ),
    "video": _block(
        "video",
        Pivot(
            _SEQUENCE | {"Detections": "{detections}", "Frames": "{frames}"},
            {"Its length": "{footage_seconds} s", "The command": "{seconds:.0f} s", "Largest process": "{peak_gb} GB"},
        ),
    ),
    "recorder": _block(
        "recorder",
        Pivot(
            _MODEL | {"Segments": "{segments}"},
            {"The first run, for each file": "{milliseconds_per_file:.0f} ms", "With nothing new": "{rerun_seconds} s"},
        ),
    ),
    "cuda_counts": _block(
        "cuda_counts",
        Pivot(
            {"Batch": "{batch}"},
            {
                "Tensor-core steps saved by skipping": "{steps_saved:.2f}x",
                "Loaded bytes saved": "{bytes_saved:.2f}x",
                "Warps that multiply, of a block's 8": "{multiplying_warps:.1f}",
                "Launches": "{forward_launches} + {backward_launches}",
            },
        ),
        Pivot(
            {}, {"Instructions for each tensor-core one, in the inner loops": "{least_ratio:.1f} to {most_ratio:.1f}"}
        ),
    ),
}


class _FigureLookup:
    """Looks figures up, and notes the runs that they come from."""

    def __init__(self, measurements: Measurements) -> None:
        self._measurements = measurements
        self.runs: list[CommandRun] = []

    def __call__(self, measurement: str, template: str, **labels: str) -> str:
        """Fills the template from the latest row that can fill it and has these labels."""
        for run in reversed(self._measurements[measurement]):
            for row in run.rows:
                if labels.items() <= row.items() and (text := fill(template, with_cores(row, run))):
                    self.runs.append(run)
                    return text
        raise LookupError(f"{measurement}.json has no row for {template!r} with the labels {labels}")


def reid_headline(measurements: Measurements) -> str:
    """Returns the README's table of re-ID."""
    figure = _FigureLookup(measurements)

    def adapting(data: str) -> str:
        before = figure("adapt", "{mAP:.0f}", start="cpu", data=data, stage="Before")
        after = figure("adapt", "{mAP:.0f}", start="cpu", data=data, stage="Adapted")
        return f"from {before} to {after} on {DISPLAY_NAMES[data]}"

    cpu_recipe = {"recipe": "cpu", "data": "Market-1501"}
    scores = figure("train", "Rank-1 {rank1:.1f}, mAP {mAP:.1f}", embedding="two-part", **cpu_recipe)
    training_time = figure("train", "{minutes:.0f} minutes on {cores}", **cpu_recipe)
    usual_night = {"footage": "with people", "keyframe_seconds": "2", "file_seconds": "600", "workers": "2"}
    night = figure("night", "{night_hours:.1f} hours on {cores}", model="cpu", detector="DETR", **usual_night)
    search = figure("search", "{milliseconds:.0f} ms on {cores}", items="1,000,000", job="Search by image")
    fast = figure("transfer", "{crops_per_second:,.0f}", model="fast", runtime="ONNX Runtime, int8")
    peer = figure("transfer", "{crops_per_second:,.0f}", model="osnet_x0_25.onnx", runtime="ONNX Runtime")
    fast_map, peer_map = (
        figure("transfer", "{mAP:.1f}", model=model, data="Market-1501-v15.09.15")
        for model in ("fast", "osnet_x0_25.onnx")
    )
    lines = {
        "[Training](docs/results.md#accuracy) `--recipe cpu` on Market-1501": f"{scores}, in {training_time}",
        "[Adapting](docs/results.md#adapting) that model to other cameras, with no labels": (
            f"mAP {adapting('cuhk01.csv')}, and {adapting('cuhk03.csv')}"
        ),
        "[`--recipe fast`](docs/results.md#on-other-cameras) in int8, beside OSNet x0.25 at its fastest": (
            f"{fast} against {peer} crops a core-second; in float32, mAP {fast_map} against {peer_map}"
        ),
        "[Indexing](docs/results.md#indexing-video) twelve quiet hours of eight 1080p cameras": (
            f"{night}, scaled from shorter footage"
        ),
        "[Exact search](docs/results.md#search) of a million crops": search,
    }
    processors = " and ".join(dict.fromkeys(run.processor for run in figure.runs))
    return markdown_table([f"Re-ID on {processors}", "Result"], lines.items())
