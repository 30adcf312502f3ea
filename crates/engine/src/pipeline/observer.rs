use std::sync::Arc;

use walmask_core::diagnostic::Diagnostic;
use walmask_core::policy::AcceptedSchema;
use walmask_postgres::Server;
use walmask_postgres::source::CatalogSnapshot;

use crate::audience::Masking;
use crate::config::Config;
use crate::config::excerpt::Excerpt;
use crate::preflight::Review;

/// Is told what a running pipeline decides, as the console is. It has no way to call back.
pub trait Observer {
    /// `reviews` has one for each audience of the whole config, and `problems` are those of them all.
    fn show_reviews(
        &self,
        audiences: (&Arc<Config>, &[Masking]),
        source: (&Server, &CatalogSnapshot),
        reviews: &[Review],
        problems: &[Diagnostic],
    );

    /// For each audience of the last reviews.
    fn show_accepted_schemas(&self, accepted_schemas: &[&Arc<AcceptedSchema>]);

    /// `problems` is empty once a reload has passed. `rules` are those that were refused.
    fn show_refused_reload(&self, problems: &[Diagnostic], rules: &[Excerpt]);
}
