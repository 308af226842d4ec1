"""Options that several retrieval commands share."""

import click

from milhead.commands.options import PATH, together
from retrieve.options import RetrievalOptions

features_option = click.option(
    "--features", type=PATH, required=True, help="A cache of videos, stills or people."
)
caption_options = together(
    click.option(
        "--captions",
        type=PATH,
        required=True,
        help="A table of video,caption[,split], Flickr's token file, or the person dataset's JSON.",
    ),
    click.option(
        "--boxes", type=PATH, help="Where the people are: a table of video,person,time,x1,y1,x2,y2."
    ),
)
retriever_options = together(
    click.option("--model", type=PATH, default="retriever", help="The retriever's folder."),
    click.option(
        "--sentence-model", metavar="FOLDER", help="Its sentence encoder, if that has moved."
    ),
)
keep_tubes_option = click.option(
    "--keep-tubes",
    type=click.IntRange(1),
    metavar="N",
    help="Use only the N best tubes over all videos: the paper's N_c. By default all.",
)
# Their names are the fields of RetrievalOptions.
recipe_options = together(
    click.option(
        "--recipe",
        type=click.Choice(["best", "paper"]),
        default=RetrievalOptions().recipe,
        help="What measured best, or the paper's setting. The options below change it.",
    ),
    click.option(
        "--loss",
        type=click.Choice(["infonce", "dspe", "dspe++"], case_sensitive=False),
        help="[best: infonce; paper: dspe++]",
    ),
    click.option(
        "--text",
        metavar="NAME[+NAME]",
        help="sentence (a pretrained encoder), words (learned word vectors), fv (Fisher vectors) "
        "or gru.  [best: sentence+words; paper: fv]",
    ),
    click.option(
        "--aggregation",
        metavar="NAME[+NAME]",
        help="mean, max or gru, over the frames of a video or tube.  [default: mean]",
    ),
    click.option(
        "--blocks", metavar="NAME[+NAME]", help="A tube's box or frame features.  [default: both]"
    ),
    click.option("--margin", type=float, help="m in DSPE and DSPE++.  [best: 0.1; paper: 0.9]"),
    click.option(
        "--alpha4",
        "alpha_4",
        type=float,
        help="α₄ in DSPE++.  [best: 1; paper: 10 for stills, otherwise 50]",
    ),
    click.option(
        "--word-vectors",
        metavar="FILE|MODEL",
        help="For fv: a word2vec or GloVe file. By default a hub model's embedding table.",
    ),
    click.option(
        "--sentence-model",
        metavar="NAME|FOLDER",
        help="For sentence: a sentence-transformers model.  [default: all-MiniLM-L6-v2]",
    ),
    click.option(
        "--epochs", type=int, metavar="N", help="Run exactly N epochs, and keep the last."
    ),
    click.option(
        "--seed", default=RetrievalOptions().seed, help="Decides the splits and the batches."
    ),
)
