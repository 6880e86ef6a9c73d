//! Genomes, turned into legal schedules and priced.
