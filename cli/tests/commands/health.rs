//! Health that tells the truth after crashes, races and a full disk.
