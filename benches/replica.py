"""Times walmask, masking a backlog into a second server, beside a native subscription that masks nothing."""

from dataclasses import dataclass
from typing import ClassVar

import targets
from backlog import script
from common import Measurement, Options, run_benchmark
from relay import relay_to
from replicas import FINISH, Sidecar, contest, worst_ratio
from server import Server, throwaway_server

DELAY_S = 0.002

# It polls inside the server, since starting psql for each look would take CPU from what is measured.
AWAIT_SUBSCRIPTION = """
set statement_timeout = '1h';
do $$ begin
  while not exists (select from pg_replication_origin_status where remote_lsn > '{end}') loop
    perform pg_sleep(0.005);
  end loop;
  perform pg_replication_origin_progress(external_id, true) from pg_replication_origin_status; -- flushes
end $$;
select extract(epoch from clock_timestamp() - backend_start)
from pg_stat_activity join pg_stat_subscription using (pid) where pg_stat_subscription.relid is null
"""


@dataclass(frozen=True)
class Subscription:
    title: str = "subscription"
    database: str = "native"
    masks: ClassVar[bool] = False

    def set_up(self, source: Server, target: Server) -> None:
        target.sql(
            f"""{script("customers-schema")}; {FINISH};
            create subscription native connection '{source.url}' publication bench, finish
            with (enabled = false, copy_data = false)""",
            self.database,
        )

    def apply(self, source: Server, target: Server, end: str) -> Measurement:
        target.sql("alter subscription native enable", self.database)
        seconds = float(target.sql(AWAIT_SUBSCRIPTION.format(end=end), self.database))
        target.sql("alter subscription native disable", self.database)
        return Measurement(seconds)

    def tear_down(self, source: Server, target: Server) -> None:
        target.sql("drop subscription native", self.database)


def main(options: Options) -> None:
    with throwaway_server() as source, throwaway_server() as target, relay_to(target.port, DELAY_S) as relay:
        print(options.heading(source), flush=True)
        native, near = Subscription(), Sidecar(options.binary, source.url)
        far = Sidecar(options.binary, source.url, "walmask, 2 ms from the target", "far", relay.port)
        results = contest(source, target, [native, near, far], options)
    targets.REPLICA.record(worst_ratio(results, native, near))
    targets.FAR_REPLICA.record(worst_ratio(results, native, far))


if __name__ == "__main__":
    run_benchmark(main, __doc__)
