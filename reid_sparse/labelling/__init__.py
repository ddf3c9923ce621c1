"""Attribute labels that a vision-language model makes, for crops that have none."""

from reid_sparse.labelling.labels import CROPS_PER_GROUP, AttributeScorer, label_groups
from reid_sparse.labelling.siglip import DEFAULT_LABELLER, Siglip, labeller_name
from reid_sparse.labelling.sources import LabelRow, LabelSource, open_source
from reid_sparse.labelling.table import crops_folder, write_labels
from reid_sparse.labelling.words import DEFAULT_WORDS, AttributeWords, read_words
