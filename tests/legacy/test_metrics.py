"""Streaming metrics and weighted losses give TensorFlow's results."""

import numpy as np

from in_sessions import fetched, in_graph, in_session, names, raised
from oracle import program_tests

TRUTHS = np.float32([[1, 0, 1], [0, 0, 1], [1, 1, 0], [0, 1, 0]])
SCORES = np.float32([[0.9, 0.4, 0.3], [0.1, 0.6, 0.7], [0.55, 0, 0.2], [0.45, 1, 0.8]])
CLASSES, GUESSES = np.int64([2, 0, 1, 2]), np.int64([2, 1, 1, 0])
SETS = np.int64([[0, 0], [2, 1], [5, 1], [-1, 2]])
WEIGHTS = np.float32([[1], [0.5], [2], [0]])


def streaming(name, *arrays, weights=WEIGHTS, **options):
    """Feeds the two halves of the arrays to a metric, without weights and with them."""

    def program(v1, session):
        given = [*arrays, weights]
        fed = [v1.placeholder(each.dtype, [None, *each.shape[1:]]) for each in given]
        metric = getattr(v1.metrics, name)
        keys = {"metrics_collections": ["values"], "updates_collections": ["updates"]}
        plain = metric(*fed[:-1], **options, **keys)
        values, updates = zip(plain, metric(*fed[:-1], weights=fed[-1], **options), strict=True)
        session.run(v1.local_variables_initializer())
        steps = [session.run(values)]
        for half in (slice(2), slice(2, None)):
            feeds = {tensor: array[half] for tensor, array in zip(fed, given, strict=True)}
            steps += [session.run(updates, feeds), session.run(values)]
        collected = v1.get_collection("values") + v1.get_collection("updates") == list(plain)
        # TensorFlow numbers this one, after a node that it happens to have.
        kept = [each.replace("max_1", "max") for each in names(v1.local_variables())]
        return steps, kept, collected

    program.__name__ = "_".join([name, *map(str, options.values())])
    return in_session(program)


COUNTS = ["true_positives", "true_negatives", "false_positives", "false_negatives"]
ERRORS = ["mean_absolute_error", "mean_squared_error", "root_mean_squared_error"]
RANKED = ["precision_at_k", "recall_at_k", "sparse_precision_at_k"]
BY_ROW = {"weights": WEIGHTS[:, 0]}


@fetched
def sparse_labels(v1):
    labels = v1.SparseTensor(
        [[0, 0], [0, 1], [1, 0], [2, 0], [3, 1]], np.int64([0, 2, 1, 7, 2]), [4, 2]
    )
    metrics = v1.metrics.recall_at_k, v1.metrics.sparse_average_precision_at_k
    return [metric(labels, SCORES, 2)[1] for metric in metrics]


@fetched
def mean_tensor(v1):
    return v1.metrics.mean_tensor(SCORES, WEIGHTS)[1]


@in_session
def scores_have_to_be_probabilities(v1, session):
    scores = v1.placeholder(v1.float32)
    _, update = v1.metrics.auc(TRUTHS, scores)
    session.run(v1.local_variables_initializer())
    return raised(session.run, update, {scores: SCORES * 2}), session.run(update, {scores: SCORES})


test_metrics = program_tests(
    [
        streaming("mean", SCORES, **BY_ROW),
        streaming("percentage_below", SCORES, threshold=0.5),
        streaming("accuracy", CLASSES[:, None], GUESSES),
        streaming("mean_cosine_distance", TRUTHS, SCORES, dim=1),
        streaming("mean_relative_error", TRUTHS, SCORES, SCORES),
        streaming("mean_iou", CLASSES, GUESSES, num_classes=4, **BY_ROW),
        streaming("mean_per_class_accuracy", CLASSES, GUESSES, num_classes=4, **BY_ROW),
        *(streaming(name, TRUTHS, SCORES) for name in ERRORS),
        *(streaming(name, TRUTHS, SCORES > 0.5) for name in [*COUNTS, "precision", "recall"]),
        *(
            streaming(f"{name}_at_thresholds", TRUTHS, SCORES, thresholds=[0.0, 0.5, 1.0])
            for name in [*COUNTS, "precision", "recall"]
        ),
        streaming("auc", TRUTHS, SCORES),
        streaming("auc", TRUTHS, SCORES, curve="PR", summation_method="careful_interpolation"),
        streaming("auc", TRUTHS, SCORES, curve="PR", summation_method="minoring"),
        streaming("auc", TRUTHS, SCORES, thresholds=[0.7, 0.2], summation_method="majoring"),
        streaming("sensitivity_at_specificity", TRUTHS, SCORES, specificity=0.6),
        streaming("specificity_at_sensitivity", TRUTHS, SCORES, sensitivity=0.6),
        *(streaming(name, SETS, SCORES, k=2, **BY_ROW) for name in RANKED),
        streaming("recall_at_k", CLASSES, SCORES, k=1, class_id=2, **BY_ROW),
        streaming("precision_at_top_k", SETS, SETS[::-1], class_id=1, **BY_ROW),
        streaming("recall_at_top_k", CLASSES, SETS, **BY_ROW),
        streaming("average_precision_at_k", SETS, SCORES, k=2, **BY_ROW),
        sparse_labels,
        mean_tensor,
        scores_have_to_be_probabilities,
    ]
)


@fetched
def losses(v1):
    made = v1.losses
    pairs = [made.absolute_difference, made.mean_squared_error, made.hinge_loss, made.huber_loss]
    pairs += [made.log_loss, made.sigmoid_cross_entropy]
    results = [
        loss(TRUTHS, SCORES, WEIGHTS, reduction=reduction)
        for loss in pairs
        for reduction in sorted(set(made.Reduction.all()))
    ]
    return results + [
        made.cosine_distance(TRUTHS, SCORES, 1, WEIGHTS),
        made.mean_pairwise_squared_error(TRUTHS, SCORES, WEIGHTS),
        made.softmax_cross_entropy(TRUTHS, SCORES, WEIGHTS[:, 0], 0.1),
        made.sparse_softmax_cross_entropy(CLASSES[:, None], SCORES, WEIGHTS),
        made.get_losses()[-1],
    ]


@in_graph
def weights_have_to_fit(v1):
    shapes = [[3], [4, 2], [1, 3]]
    return [raised(v1.losses.log_loss, TRUTHS, SCORES, np.ones(shape)) for shape in shapes]


test_losses = program_tests([losses, weights_have_to_fit])
