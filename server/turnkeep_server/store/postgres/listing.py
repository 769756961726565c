"""Builds the query that lists sessions."""

from turnkeep_server.store.rows import SessionQuery
from turnkeep_server.store.sql import Values


def listing_query(query: SessionQuery) -> tuple[str, list[object]]:
    """Its rows are `ListedSession`s. One without a summary is past the end of the page."""
    values = Values()
    mark = values.mark

    owner = "s.owner" if query.owner is None else mark(query.owner)
    tests = [f"s.owner = {owner}", f"parent_id = {mark(query.parent_id)}"]
    if query.user_id:
        tests.append(f"user_id = {mark(query.user_id)} AND user_id <> ''")
    if query.states:
        tests.append(f"state IN ({','.join(f'{state:d}' for state in sorted(set(query.states)))})")
    if query.has_pending_approvals:
        tests.append("has_pending_approvals")
    if query.state_before is not None:
        tests.append(f"state_time < {mark(query.state_before)}")
    if query.before_position is not None:
        tests.append(f"position < {mark(query.before_position)}")
    if query.agent_id:
        tests.append(f"agent_id = {mark(query.agent_id)}")
    if query.start_time is not None:
        tests.append(f"create_time >= {mark(query.start_time)}")
    if query.end_time is not None:
        tests.append(f"create_time < {mark(query.end_time)}")
    if query.terms:
        wanted = mark(" & ".join(f"({' | '.join(group)})" for group in query.terms))
        found = f"SELECT session FROM $schema.session_words WHERE vector @@ {wanted}::text::tsquery"
        # The planner overrates rare words, and would read every session in the hope of soon having
        # a page. With no statistics yet, it would even repeat the search for each. So an array has
        # it look them up first and once, unless the sessions are only one user's.
        tests.append(
            f"position IN ({found})" if query.user_id else f"position = ANY (ARRAY({found}))"
        )
    for n, (key, value) in enumerate(query.labels.items()):
        # Planning time soars with the number of joins, and OFFSET keeps a label from being one.
        tests.append(
            f"""EXISTS (SELECT FROM $schema.labels AS l WHERE session = position
                AND l.owner = {owner} AND key = {mark(key)} AND value = {mark(value.encode())}
                {"OFFSET 0" if n >= 4 else ""})"""
        )
    limit = mark(query.limit)
    sql = f"""
        SELECT position, CASE WHEN fits THEN summary END, CASE WHEN fits THEN config END, holder
        FROM (
            SELECT *, row_number() OVER so_far = 1 OR row_number() OVER so_far <= {limit}
                AND sum(length(summary) + length(config)) OVER so_far <= {mark(query.max_bytes)}
                AS fits
            FROM (
                SELECT position, summary,
                    coalesce((SELECT data FROM $schema.records
                        WHERE session = position AND sequence = config_sequence), '') AS config,
                    (SELECT holder FROM $schema.trees WHERE root_id = s.root_id) AS holder
                FROM $schema.sessions AS s WHERE {" AND ".join(tests)}
                ORDER BY position DESC LIMIT {limit} + 1
            ) AS found WINDOW so_far AS (ORDER BY position DESC)
        ) AS measured ORDER BY position DESC"""
    return sql, values
