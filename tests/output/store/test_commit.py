"""The commit itself. Kills and races of whole runs are in tests/pipeline."""

import shapjobs
from shapjobs.output.store.commit import commit
from shapjobs.output.store.layout import Store
from shapjobs.output.store.staging import Staging
from shapjobs.storage.locate import locate
from tests.pipeline.record import Ledger


def test_a_manifest_is_not_committed_unless_its_new_files_are_staged(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.deliver(1, {1: 1})
    ledger.run()
    store = Store(locate(ledger.out))
    (old,) = map(store.manifest, store.partitions())
    for is_removed in (True, False):
        staging = Staging.after(store, old)
        file = staging.write("runs", [shapjobs.read(ledger.out, table="runs").drop_columns("date")])
        if is_removed:
            (staging.folder / "runs").remove()
        assert commit(store, old.successor(staging.folder.name, tables=old.tables | {"runs": [file]})) != is_removed
        assert store.generation(old.partition) == (1 if is_removed else 2)
        assert (ledger.read(), len(ledger.table("runs"))) == ([(1, 1, 1)], 1)
