//! Bugs of Postgres that later minor versions have mended.
