-- Retired plans go first, then generated ones, then those unused for longest.
DELETE FROM kb_plan WHERE id IN (
    SELECT id FROM kb_plan ORDER BY retired, origin = 'generated', used_at DESC, id DESC OFFSET :limit
)
