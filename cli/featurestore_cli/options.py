"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Store = Annotated[str, Argument(metavar="STORE", help="A folder, an .h5 file, s3://bucket/prefix or http://host:port.")]
Dataset = Annotated[str, Argument(metavar="NAME", help="A dataset, or NAME@VERSION.")]
NewName = Annotated[str, Option("--name", metavar="NAME", help="The dataset's name.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

Model = Annotated[
    str | None,
    Option(
        "--model", metavar="MODEL", help="For a new store: ARCH/TAG, hf-hub:REPO, a checkpoint folder or ARCH/FILE."
    ),
]
Precision = Annotated[str | None, Option(metavar="fast|exact", help="For a new store. The default is fast.")]
Resize = Annotated[
    str | None, Option(metavar="crop|pad|squash", help="For a new store. The default is the model's own.")
]
Device = Annotated[
    str | None,
    Option("--device", metavar="DEVICE", help="cuda (all GPUs), cuda:N, mps or cpu. The default is the best here."),
]
Encoder = Annotated[str | None, Option(metavar="URL", help="Encode through a running `featurestore serve`.")]
Labels = Annotated[str | None, Option(metavar="TABLE", help="A table with id and other columns, such as label.")]
Classes = Annotated[str | None, Option(metavar="FILE", help="The class numbers' names, one a line, or a data.yaml.")]
Append = Annotated[bool, Option("--append", help="Add to the dataset, and keep its other rows.")]
IdPrefix = Annotated[str, Option(metavar="TEXT", help="Put this before each id, to keep rows with the same ids apart.")]
KeepLabels = Annotated[
    bool, Option("--keep-labels", help="A new picture under an old id is an edit of it, and keeps its labels.")
]
Force = Annotated[
    bool, Option("--force", help="Publish even if most rows are lost, most files failed, or an append replaces rows.")
]

Concepts = Annotated[str | None, Option(metavar="FILE", help="JSON or YAML: {class: [concept, ...]}.")]
Predictions = Annotated[
    str | None,
    Option(
        metavar="TABLE", help="Your model's output: id, with confidence, entropy or performance; or an .npz of logits."
    ),
]
Prompt = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT", help='Makes a class\'s text. The default is "a photo of a {}". Repeat it to set the ensemble.'
    ),
]
LabelMap = Annotated[
    str | None, Option(metavar="FILE", help="{label: class or [classes]} in JSON or YAML, or two columns.")
]
K = Annotated[
    str | None, Option("-k", metavar="K", help="Concepts a class. The default is the longest list, at most 25.")
]
Weighting = Annotated[
    str | None, Option(metavar="NAME", help="ORCA-R's: logarithmic (default), linear, polynomial or exponential.")
]
Setup = Annotated[str | None, Option(metavar="NAME", help="A scoring set-up saved in the store.")]
OneMethod = Annotated[str | None, Option(metavar="NAME", help="The default is model with predictions, else orca-r.")]
Sentences = Annotated[str | None, Option(metavar="FILE", help="One sentence a line, in place of the built-in set.")]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="CONDITION", help="Only rows with COLUMN=VALUE (or !=, <, <=, >, >=), or in @TABLE. It may be repeated."
    ),
]
Column = Annotated[
    list[str] | None,
    Option(metavar="ROLE=HEADING", help="Which column of a table is the id, label, confidence, performance and so on."),
]
By = Annotated[str | None, Option(metavar="COLUMN", help="Explain each of its values on its own.")]
Group = Annotated[str | None, Option(metavar="COLUMN", help="Rows with one value, such as a video's, are one unit.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same result.")]
Out = Annotated[str | None, Option(metavar="FILE", help="Write the images' rows as .csv, .tsv or .parquet.")]
Report = Annotated[str | None, Option(metavar="FILE.html", help="Write a self-contained page.")]
Images = Annotated[str | None, Option(metavar="DIR", help="Where the pictures are, if the source moved.")]
Truth = Annotated[str | None, Option(metavar="DIR", help="True masks, to show under the pictures.")]
Predicted = Annotated[str | None, Option(metavar="DIR", help="Predicted masks, to show beside the true ones.")]
