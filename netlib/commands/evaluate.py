"""netlib evaluate: a model's scores on labelled images, as a table and as JSON."""

from argparse import Namespace

from netlib.base.files import write_json
from netlib.base.observer import Observer
from netlib.config.idle import idle_reading, object_to
from netlib.config.options import Options
from netlib.config.settings import cache_folder, data_folder
from netlib.config.values import converted
from netlib.data.sources.catalogue import CATALOGUE
from netlib.data.sources.labels import WHOLE
from netlib.data.sources.reading import READING_OPTIONS, Reading
from netlib.data.sources.recognise import index_of
from netlib.inference.evaluation import evaluate
from netlib.inference.trained import open_model
from netlib.runtime.terminal import Terminal, table
from netlib.tasks.single_label import SingleLabel

WEAKEST_SHOWN = 20


def run(options: Namespace) -> int:
    terminal, given = Terminal(), vars(options)
    given |= {name: converted(name, text) for name in READING_OPTIONS if (text := given[name])}
    object_to(idle_reading(given), Options(given, frozenset(given)), terminal.notice)
    model = open_model(options.run, options.model)
    if model.spec.task == SingleLabel.name:
        given["label_separator"] = given["label_separator"] or WHOLE
    observer = Observer(terminal.notice, terminal.progress)
    data_dir, cache = data_folder(options.data_dir), cache_folder(options.cache_dir)
    index = index_of(options.data, data_dir, cache, Reading.from_options(given), observer)
    task, scores = evaluate(model, index, cache, observer, options.data not in CATALOGUE)
    if options.json:
        write_json(options.json, scores)
    weakest = sorted(
        (row for row in scores["per_class"] if row["count"]), key=lambda row: row["f1"]
    )
    cells = [
        (
            row["class"],
            *(f"{row[key]:.1%}" for key in ("precision", "recall", "f1")),
            str(row["count"]),
        )
        for row in weakest[:WEAKEST_SHOWN]
    ]
    terminal.say(*table(("Class, weakest first", "Precision", "Recall", "F1", "Images"), cells))
    terminal.say(f"{task.title.replace('accuracy', 'Accuracy')} {task.headline(scores)}")
    return 0
