"""Run by Alembic, on the connection that `Database.migrate` hands it."""

from alembic import context

from pulmonode.node.store.tables import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
