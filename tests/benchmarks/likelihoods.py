"""The published likelihoods that cases share, with their independently computed values."""

from tests.support.references import get_data_path, load_reference

LABELS = {
    "atlas_sbottom_A_1300_205_60.json": "sbottom A",
    "atlas_sbottom_B_1400_550_60.json": "sbottom B",
    "atlas_sbottom_C_1600_850_60.json": "sbottom C",
    "atlas_3L_eRJR_300_100.json": "3L eRJR",
    "atlas_1Lbb_750_100.json": "1Lbb",
    "atlas_ttbar_ljets.json": "ttbar l+jets",
    "atlas_compressed_150_135_nomsig.json": "compressed",
}


def load_large_likelihoods():
    """Map the label of each with over 50 parameters to its workspaces.json entry plus "path"."""
    entries = {entry["file"]: entry for entry in load_reference("workspaces")["cases"]}
    return {
        label: entries[file] | {"path": get_data_path("histfactory", file).resolve()}
        for file, label in LABELS.items()
    }
