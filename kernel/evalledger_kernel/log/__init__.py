"""A team's log as a Merkle tree: its hashes, its proofs and its signed checkpoints."""
