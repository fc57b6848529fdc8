-- The log has the digest of each new principal's salt and name, so a name cannot be moved to another principal. The salt
-- is deleted with the name, and until then keeps a reader of the log from guessing it.
ALTER TABLE evalledger.principal_names ADD salt text NOT NULL DEFAULT gen_random_uuid();
