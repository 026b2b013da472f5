PRAGMA auto_vacuum = 2;
PRAGMA user_version = 14;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO facts VALUES ('ui_host', 'portside-357cca4a71ae.localhost');
INSERT INTO facts VALUES ('seal', '2220113e91dcf1d3f0428866125555b4b5ab4611344cbc2dcd4fcf8fdff63863');
INSERT INTO facts VALUES ('master_key', 'file 2c5def8a3ed56c36b841cd6b463a72dd');
INSERT INTO facts VALUES ('public_url', 'https://portside.example.com');
CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    folder TEXT NOT NULL UNIQUE,
    context TEXT,
    description TEXT,
    default_agent TEXT,
    used_at INTEGER NOT NULL
);
INSERT INTO projects VALUES (1, 'demo', '@ROOT@/code/demo', NULL, NULL, NULL, 1798280257242);
CREATE TABLE agents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    name TEXT NOT NULL COLLATE NOCASE,
    settings BLOB NOT NULL,
    UNIQUE (project, name)
);
INSERT INTO agents VALUES (1, 1, 'coder', CAST('{"harness":null,"command":["@PYTHON@","-I","-S","@TESTS@/support/scripted_agent.py"],"permissions":"ask","sandbox":"none","addon":null,"memory":"8g","cpus":4,"processes":4096,"mounts":[],"network":"filtered","allow":[],"packages":false,"provider":null,"account":null,"model":null,"secrets":{},"tools":true,"worktree":false,"worktreeSetup":"","hooks":[],"subagents":{},"skills":null}' AS BLOB));
CREATE TABLE rules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER REFERENCES projects ON DELETE CASCADE,
    agent TEXT,
    effect TEXT NOT NULL,
    kind TEXT NOT NULL,
    match TEXT NOT NULL,
    pattern TEXT NOT NULL,
    made_by TEXT NOT NULL,
    made_at INTEGER NOT NULL
);
INSERT INTO rules VALUES (1, 1, NULL, 'deny', 'execute', 'prefix', 'git push', 'through the API', 1798280256993);
CREATE TABLE credentials (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    project INTEGER REFERENCES projects ON DELETE CASCADE,
    made_at INTEGER NOT NULL,
    used_at INTEGER
, origin TEXT);
INSERT INTO credentials VALUES (1, '478e82014a63ee7770a35e3085bf272535aaffb421a6aaf295ab2e128590ab4e', 'app', 'backup', 1, 1798280257417, 1798280257513, NULL);
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    project INTEGER REFERENCES projects,
    agent TEXT NOT NULL,
    folder TEXT NOT NULL,
    opened_by TEXT UNIQUE,
    made_at INTEGER NOT NULL,
    title TEXT NOT NULL,
    profile BLOB NOT NULL
, sandbox TEXT, caller_key TEXT, caller TEXT, parent TEXT, depth INTEGER NOT NULL DEFAULT 0, worktree TEXT, workdir TEXT);
INSERT INTO sessions VALUES (1, '80d650e4225e', 1, 'coder', '@ROOT@/code/demo', '865ba12b799c:0', 1798280256995, 'Fix the retries', CAST('{"title":"Fix the retries","titled_by":"person","offered":{"fs":{"readTextFile":false,"writeTextFile":false},"terminal":false,"elicitation":{"form":{},"url":{}},"session":{"configOptions":{"boolean":{}},"notices":{}}},"handshake":{"protocolVersion":1,"agentCapabilities":{"loadSession":false,"sessionCapabilities":{"resume":{}},"promptCapabilities":{"image":true},"mcpCapabilities":{"http":true},"auth":{"logout":{}}},"authMethods":[{"id":"key","name":"Use a key"}]},"setup":{"cwd":"@ROOT@/code/demo","mcpServers":[]},"modes":{"currentModeId":"code","availableModes":[{"id":"code","name":"Code"},{"id":"plan","name":"Plan"}]},"config_options":[{"id":"model","name":"Model","category":"model","type":"select","currentValue":"large","options":[{"value":"large","name":"Large"},{"value":"small","name":"Small"}]},{"id":"fast","name":"Fast","type":"boolean","currentValue":false}],"commands":[{"name":"review","description":"Review the changes","input":{"hint":"what to look at"}},{"name":"compact","description":"Shorten the conversation"}]}' AS BLOB), 'none', NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO sessions VALUES (2, '6fb1bdfa739c', 1, 'coder', '@ROOT@/code/demo', '7c5797f7885f:0', 1798280257099, '[{"stderr": "Overloaded"}, {"exit": 1}]', CAST('{"title":"[{\"stderr\": \"Overloaded\"}, {\"exit\": 1}]","titled_by":"prompt","offered":{"fs":{"readTextFile":false,"writeTextFile":false},"terminal":false,"elicitation":{"form":{},"url":{}},"session":{"configOptions":{"boolean":{}},"notices":{}}},"handshake":{"protocolVersion":1,"agentCapabilities":{"loadSession":false,"sessionCapabilities":{"resume":{}},"promptCapabilities":{"image":true},"mcpCapabilities":{"http":true},"auth":{"logout":{}}},"authMethods":[{"id":"key","name":"Use a key"}]},"setup":{"cwd":"@ROOT@/code/demo","mcpServers":[]},"modes":{"currentModeId":"code","availableModes":[{"id":"code","name":"Code"},{"id":"plan","name":"Plan"}]},"config_options":[{"id":"model","name":"Model","category":"model","type":"select","currentValue":"large","options":[{"value":"large","name":"Large"},{"value":"small","name":"Small"}]},{"id":"fast","name":"Fast","type":"boolean","currentValue":false}],"commands":[{"name":"review","description":"Review the changes","input":{"hint":"what to look at"}},{"name":"compact","description":"Shorten the conversation"}]}' AS BLOB), 'none', NULL, NULL, NULL, 0, NULL, NULL);
INSERT INTO sessions VALUES (3, '3ec97666363d', 1, 'shell', '@ROOT@/code/demo', 'run1:0', 1798280257242, 'nightly', CAST('{"title":"nightly","titled_by":"person","offered":{"fs":{"readTextFile":false,"writeTextFile":false},"terminal":false,"elicitation":{"form":{},"url":{}},"session":{"notices":{}}},"handshake":{"protocolVersion":1,"agentInfo":{"name":"shell","title":"Shell","version":"1"},"agentCapabilities":{"sessionCapabilities":{"resume":{}},"_meta":{"portside":{"denyMessage":true}}}},"setup":{"cwd":"@ROOT@/code/demo","mcpServers":[]}}' AS BLOB), 'none', 'automation 1', 'nightly', NULL, 1, NULL, NULL);
CREATE TABLE progress (
    id INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    status TEXT NOT NULL,
    changed_at INTEGER NOT NULL,
    offset INTEGER NOT NULL DEFAULT 0,
    folded INTEGER NOT NULL DEFAULT 0,
    machine BLOB NOT NULL
);
INSERT INTO progress VALUES (1, 'stopped', 1798280257096, 2364, 10, CAST('{"run":1,"conversation":"5b9412b3ca12418cbd40c945ba611d4a","has_history":true,"last_input":4,"last_call":3,"last_question":1}' AS BLOB));
INSERT INTO progress VALUES (2, 'failed', 1798280257166, 1132, 5, CAST('{"run":1,"conversation":"e23799fe9e044eb2b6a6d5253e59a2f6","has_history":true,"last_input":3,"last_call":3,"failure":"The agent coder exited with status 1. Its last output:\nOverloaded"}' AS BLOB));
INSERT INTO progress VALUES (3, 'stopped', 1798280257349, 1760, 10, CAST('{"run":1,"conversation":"25bc4f836c644a40bd6dcf93a4860e41","has_history":true,"last_input":3,"last_call":3}' AS BLOB));
CREATE TABLE events (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    kind TEXT NOT NULL,
    tag TEXT NOT NULL,
    at INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (session, seq)
) WITHOUT ROWID;
INSERT INTO events VALUES (1, 1, 'update', 'available_commands_update', 1798280257064, CAST('{"sessionUpdate":"available_commands_update","availableCommands":[{"name":"review","description":"Review the changes","input":{"hint":"what to look at"}},{"name":"compact","description":"Shorten the conversation"}]}' AS BLOB));
INSERT INTO events VALUES (1, 2, 'reply', '865ba12b799c:0', 1798280257064, CAST('{"result":{"sessionId":"5b9412b3ca12418cbd40c945ba611d4a","modes":{"currentModeId":"code","availableModes":[{"id":"code","name":"Code"},{"id":"plan","name":"Plan"}]},"configOptions":[{"id":"model","name":"Model","category":"model","type":"select","currentValue":"large","options":[{"value":"large","name":"Large"},{"value":"small","name":"Small"}]},{"id":"fast","name":"Fast","type":"boolean","currentValue":false}]}}' AS BLOB));
INSERT INTO events VALUES (1, 3, 'prompt', '03f9688634ab:0', 1798280257067, CAST('{"content":[{"type":"text","text":"[{\"think\": \"Hm.\"}, {\"ask\": {}}, {\"say\": \"The retries back off. \\u2713\"}]"}],"by":"through the API"}' AS BLOB));
INSERT INTO events VALUES (1, 4, 'update', 'session_info_update', 1798280257067, CAST('{"sessionUpdate":"session_info_update","title":"[{\"think\": \"Hm.\"}, {\"ask\": {}}, {\"say\": \"The retries back off. \\u2713\"}]"}' AS BLOB));
INSERT INTO events VALUES (1, 5, 'update', 'agent_thought_chunk', 1798280257068, CAST('{"sessionUpdate":"agent_thought_chunk","content":{"type":"text","text":"Hm."}}' AS BLOB));
INSERT INTO events VALUES (1, 6, 'question', '1', 1798280257070, CAST('{"method":"session/request_permission","params":{"sessionId":"5b9412b3ca12418cbd40c945ba611d4a","toolCall":{"toolCallId":"6c9d6f56f5d24d0c911d86c102b94bd3","title":"Use a tool"},"options":[{"optionId":"once","name":"Allow","kind":"allow_once"},{"optionId":"always","name":"Always allow the tool “Use a tool”","kind":"allow_always"},{"optionId":"no","name":"Reject","kind":"reject_once"},{"optionId":"never","name":"Always deny the tool “Use a tool”","kind":"reject_always"}]},"item":"1","during":""}' AS BLOB));
INSERT INTO events VALUES (1, 7, 'answer', '1', 1798280257072, CAST('{}' AS BLOB));
INSERT INTO events VALUES (1, 8, 'update', 'agent_message_chunk', 1798280257073, CAST('{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"[once]The retries back off. ✓"}}' AS BLOB));
INSERT INTO events VALUES (1, 9, 'end', '03f9688634ab:0', 1798280257073, CAST('{"result":{"stopReason":"end_turn"}}' AS BLOB));
INSERT INTO events VALUES (1, 10, 'update', 'session_info_update', 1798280257076, CAST('{"sessionUpdate":"session_info_update","title":"Fix the retries"}' AS BLOB));
INSERT INTO events VALUES (2, 1, 'update', 'available_commands_update', 1798280257159, CAST('{"sessionUpdate":"available_commands_update","availableCommands":[{"name":"review","description":"Review the changes","input":{"hint":"what to look at"}},{"name":"compact","description":"Shorten the conversation"}]}' AS BLOB));
INSERT INTO events VALUES (2, 2, 'reply', '7c5797f7885f:0', 1798280257159, CAST('{"result":{"sessionId":"e23799fe9e044eb2b6a6d5253e59a2f6","modes":{"currentModeId":"code","availableModes":[{"id":"code","name":"Code"},{"id":"plan","name":"Plan"}]},"configOptions":[{"id":"model","name":"Model","category":"model","type":"select","currentValue":"large","options":[{"value":"large","name":"Large"},{"value":"small","name":"Small"}]},{"id":"fast","name":"Fast","type":"boolean","currentValue":false}]}}' AS BLOB));
INSERT INTO events VALUES (2, 3, 'prompt', '2bc495101982:0', 1798280257162, CAST('{"content":[{"type":"text","text":"[{\"stderr\": \"Overloaded\"}, {\"exit\": 1}]"}],"by":"through the API"}' AS BLOB));
INSERT INTO events VALUES (2, 4, 'update', 'session_info_update', 1798280257162, CAST('{"sessionUpdate":"session_info_update","title":"[{\"stderr\": \"Overloaded\"}, {\"exit\": 1}]"}' AS BLOB));
INSERT INTO events VALUES (2, 5, 'end', '2bc495101982:0', 1798280257166, CAST('{"error":{"code":-32603,"message":"The agent coder exited with status 1. Its last output:\nOverloaded","data":{"exitStatus":1,"stderrTail":"Overloaded"}}}' AS BLOB));
INSERT INTO events VALUES (3, 1, 'reply', 'run1:0', 1798280257323, CAST('{"result":{"sessionId":"25bc4f836c644a40bd6dcf93a4860e41"}}' AS BLOB));
INSERT INTO events VALUES (3, 2, 'update', 'session_info_update', 1798280257324, CAST('{"sessionUpdate":"session_info_update","title":"nightly"}' AS BLOB));
INSERT INTO events VALUES (3, 3, 'prompt', 'run1:1', 1798280257324, CAST('{"content":[{"type":"text","text":"echo Passed"}],"by":"by the automation nightly"}' AS BLOB));
INSERT INTO events VALUES (3, 4, 'update', 'tool_call', 1798280257324, CAST('{"sessionUpdate":"tool_call","toolCallId":"18e2b5dd096b471ba06b10e483879a26","title":"echo Passed","kind":"execute","rawInput":{"command":"echo Passed"}}' AS BLOB));
INSERT INTO events VALUES (3, 5, 'update', 'tool_call_update', 1798280257324, CAST('{"sessionUpdate":"tool_call_update","toolCallId":"18e2b5dd096b471ba06b10e483879a26","status":"in_progress"}' AS BLOB));
INSERT INTO events VALUES (3, 6, 'update', 'agent_message_chunk', 1798280257326, CAST('{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"``````text\n"},"_meta":{"portside":{"markup":true}}}' AS BLOB));
INSERT INTO events VALUES (3, 7, 'update', 'agent_message_chunk', 1798280257326, CAST('{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"Passed\n"}}' AS BLOB));
INSERT INTO events VALUES (3, 8, 'update', 'agent_message_chunk', 1798280257327, CAST('{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"``````\n"},"_meta":{"portside":{"markup":true}}}' AS BLOB));
INSERT INTO events VALUES (3, 9, 'update', 'tool_call_update', 1798280257327, CAST('{"sessionUpdate":"tool_call_update","toolCallId":"18e2b5dd096b471ba06b10e483879a26","status":"completed"}' AS BLOB));
INSERT INTO events VALUES (3, 10, 'end', 'run1:1', 1798280257327, CAST('{"result":{"stopReason":"end_turn","_meta":{"portside":{"exitStatus":0}}}}' AS BLOB));
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    kind TEXT NOT NULL,
    ref TEXT,
    revision INTEGER NOT NULL,
    at INTEGER NOT NULL,
    text TEXT NOT NULL,
    data BLOB NOT NULL
);
INSERT INTO blocks VALUES (1, 1, 'user', NULL, 3, 1798280257067, '[{"think": "Hm."}, {"ask": {}}, {"say": "The retries back off. \u2713"}]', CAST('{"by":"through the API","key":"03f9688634ab:0","attachments":[]}' AS BLOB));
INSERT INTO blocks VALUES (2, 1, 'thought', NULL, 5, 1798280257068, 'Hm.', CAST('{}' AS BLOB));
INSERT INTO blocks VALUES (3, 1, 'request', '1', 7, 1798280257070, '', CAST('{"item":"1"}' AS BLOB));
INSERT INTO blocks VALUES (4, 1, 'agent', NULL, 9, 1798280257073, '[once]The retries back off. ✓', CAST('{"ended":true}' AS BLOB));
INSERT INTO blocks VALUES (5, 3, 'user', NULL, 3, 1798280257324, 'echo Passed', CAST('{"by":"by the automation nightly","key":"run1:1","attachments":[]}' AS BLOB));
INSERT INTO blocks VALUES (6, 3, 'tool', '18e2b5dd096b471ba06b10e483879a26', 9, 1798280257324, 'echo Passed', CAST('{"toolCallId":"18e2b5dd096b471ba06b10e483879a26","title":"echo Passed","kind":"execute","rawInput":{"command":"echo Passed"},"status":"completed"}' AS BLOB));
INSERT INTO blocks VALUES (7, 3, 'agent', NULL, 10, 1798280257326, '``````text
Passed
``````
', CAST('{"ended":true}' AS BLOB));
INSERT INTO blocks VALUES (8, 2, 'user', NULL, 3, 1798280257162, '[{"stderr": "Overloaded"}, {"exit": 1}]', CAST('{"by":"through the API","key":"2bc495101982:0","attachments":[]}' AS BLOB));
INSERT INTO blocks VALUES (9, 2, 'note', NULL, 5, 1798280257166, 'The agent coder exited with status 1. Its last output:
Overloaded', CAST('{"severity":"error"}' AS BLOB));
CREATE TABLE media (
    id INTEGER PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    type TEXT NOT NULL,
    data BLOB NOT NULL
);
CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    source TEXT NOT NULL,
    name TEXT NOT NULL,
    sender TEXT NOT NULL,
    project INTEGER REFERENCES projects ON DELETE SET NULL,
    session TEXT,
    topic TEXT,
    ref TEXT,
    status TEXT,
    at INTEGER NOT NULL,
    read INTEGER NOT NULL DEFAULT 0,
    archived INTEGER NOT NULL DEFAULT 0,
    command INTEGER NOT NULL DEFAULT 0,
    plain INTEGER NOT NULL DEFAULT 0,
    automatic INTEGER NOT NULL DEFAULT 0,
    snoozed_until INTEGER,
    repeats INTEGER NOT NULL DEFAULT 1,
    outcome TEXT,
    closed_by TEXT,
    closed_at INTEGER,
    title TEXT NOT NULL,
    summary TEXT NOT NULL,
    answer BLOB,
    detail BLOB NOT NULL
, awaited_by TEXT);
INSERT INTO items VALUES (1, 'permission', 'answered', 'agent', 'coder', 'session 80d650e4225e', 1, '80d650e4225e', 'session', '1', NULL, 1798280257069, 1, 1, 0, 1, 0, NULL, 1, 'Allowed', 'through the API', 1798280257072, 'Use a tool', '', CAST('{"action":"allow"}' AS BLOB), CAST('{"lastSaid":"","toolCall":{"toolCallId":"6c9d6f56f5d24d0c911d86c102b94bd3","title":"Use a tool"},"options":[{"optionId":"once","name":"Allow","kind":"allow_once"},{"optionId":"always","name":"Allow always","kind":"allow_always"},{"optionId":"no","name":"Reject","kind":"reject_once"},{"optionId":"never","name":"Reject always","kind":"reject_always"}],"folder":"@ROOT@/code/demo","always":{"allow":{"effect":"allow","kind":"other","match":"exact","pattern":"Use a tool","description":"the tool “Use a tool”"},"deny":{"effect":"deny","kind":"other","match":"exact","pattern":"Use a tool","description":"the tool “Use a tool”"}}}' AS BLOB), NULL);
INSERT INTO items VALUES (2, 'notice', 'notice', 'agent', 'coder', 'session 80d650e4225e', 1, '80d650e4225e', NULL, 'turn', 'ok', 1798280257074, 0, 0, 0, 0, 0, NULL, 1, NULL, NULL, NULL, 'Finished: [{"think": "Hm."}, {"ask": {}}, {"say": "The retries back off. \u2713"}]', '[once]The retries back off. ✓', NULL, CAST('{"markdown":true}' AS BLOB), NULL);
INSERT INTO items VALUES (3, 'notice', 'notice', 'agent', 'coder', 'session 6fb1bdfa739c', 1, '6fb1bdfa739c', NULL, 'failure', 'failed', 1798280257166, 0, 0, 0, 0, 0, NULL, 1, NULL, NULL, NULL, 'Failed: [{"stderr": "Overloaded"}, {"exit": 1}]', 'The agent coder exited with status 1. Its last output:
Overloaded', NULL, CAST('{"markdown":false}' AS BLOB), NULL);
INSERT INTO items VALUES (4, 'notice', 'notice', 'automation', 'nightly', 'automation 1', 1, '3ec97666363d', NULL, '9fe58ada25256ffa', 'ok', 1798280257350, 0, 0, 0, 0, 0, NULL, 1, NULL, NULL, NULL, 'nightly finished', 'Passed', NULL, CAST('{"automation":"nightly","run":"1","markdown":false}' AS BLOB), NULL);
INSERT INTO items VALUES (5, 'notice', 'notice', 'app', 'backup', 'token 1', 1, NULL, NULL, 'The nightly copy is done', 'ok', 1798280257513, 0, 0, 0, 0, 0, NULL, 1, NULL, NULL, NULL, 'The nightly copy is done', '', NULL, CAST('{}' AS BLOB), NULL);
INSERT INTO items VALUES (6, 'question', 'open', 'app', 'script', 'owner None', NULL, NULL, NULL, NULL, NULL, 1798280257523, 0, 0, 0, 0, 0, NULL, 1, NULL, NULL, NULL, 'Prune?', '', NULL, CAST('{"form":{"type":"object","properties":{"answer":{"type":"string","title":"Answer","enum":["yes","no"]}},"required":["answer"]}}' AS BLOB), NULL);
INSERT INTO items VALUES (7, 'notice', 'notice', 'gpu', 'GPU', 'gpu 1', 1, NULL, NULL, 'Qwen/Qwen3-8B is ready', 'ok', 1798280257863, 0, 0, 0, 0, 0, NULL, 1, NULL, NULL, NULL, 'Qwen/Qwen3-8B is ready', 'On RTX 3090, at $0.24/h. It stops after 15m idle or 6h in all.', NULL, CAST('{"gpu":"ready"}' AS BLOB), NULL);
INSERT INTO items VALUES (8, 'notice', 'notice', 'gpu', 'GPU', 'gpu 1', 1, NULL, NULL, 'The machine for Qwen/Qwen3-8B is gone', 'ok', 1798280257935, 0, 0, 0, 0, 0, NULL, 1, NULL, NULL, NULL, 'The machine for Qwen/Qwen3-8B is gone', 'It was destroyed as you asked through the API. It cost $0.11 in all.', NULL, CAST('{"gpu":"destroyed"}' AS BLOB), NULL);
CREATE VIRTUAL TABLE items_text USING fts5(
    title, summary, name, project, content = 'items', content_rowid = 'id', prefix = '1 2'
);
CREATE VIRTUAL TABLE blocks_text USING fts5(text, content = 'blocks', content_rowid = 'id');
CREATE TABLE secrets (
    path TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    reference BLOB NOT NULL,
    sealed BLOB,
    description TEXT NOT NULL,
    hosts BLOB NOT NULL,
    updated_at INTEGER NOT NULL
, used_at INTEGER);
INSERT INTO secrets VALUES ('providers/work/key', 'stored', CAST('[]' AS BLOB), X'28e109919adfcdca006e3918f3528fc1a58e8f7486c66fb4e6d5691c318b7d566033ed87ed2ffc5ba2eab0c5266dc939b6df162bfa744d', '', CAST('[]' AS BLOB), 1798280256948, NULL);
INSERT INTO secrets VALUES ('git/token', 'stored', CAST('[]' AS BLOB), X'5a1b93faaafa65b11114cfe2d596a0093e251cecd5fd4d72719ad92a82f9d35fea7b9fecbd5ddccea2863b3f40a6ea0b8fc30f85d3daa7', '', CAST('["git.example.com"]' AS BLOB), 1798280256988, NULL);
INSERT INTO secrets VALUES ('from/variable', 'env', CAST('["SOME_KEY"]' AS BLOB), NULL, '', CAST('[]' AS BLOB), 1798280256991, NULL);
INSERT INTO secrets VALUES ('apps/backup/KEY', 'stored', CAST('[]' AS BLOB), X'a09b18c7bb11930d1421deb96367ee6dd5b2e5f05e38d7541cd75997a1e84844e67880932d92b6ad8844e7c2d9643d4ea1253536ac7018', '', CAST('[]' AS BLOB), 1798280257468, NULL);
CREATE TABLE accounts (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    harness TEXT NOT NULL,
    secret TEXT,
    made_at INTEGER NOT NULL
);
INSERT INTO accounts VALUES ('personal', 'claude-code', NULL, 1798280256986);
CREATE TABLE passages (
    name TEXT PRIMARY KEY,
    open INTEGER NOT NULL,
    terms BLOB NOT NULL
);
INSERT INTO passages VALUES ('80d650e4225e', 0, CAST('{"name":"80d650e4225e","agent":"coder","folder":"@ROOT@/code/demo","session":"80d650e4225e","endpoints":[],"hosts":[],"grants":{},"stand_ins":{},"socket_folder":null,"port":42507,"password":"e7bc9b1e4ce3ed3110a4bb436f6f244185d5ab15","project":"1","versions":{},"requested":{},"lent":false,"app":false}' AS BLOB));
INSERT INTO passages VALUES ('6fb1bdfa739c', 0, CAST('{"name":"6fb1bdfa739c","agent":"coder","folder":"@ROOT@/code/demo","session":"6fb1bdfa739c","endpoints":[],"hosts":[],"grants":{},"stand_ins":{},"socket_folder":null,"port":34511,"password":"80e7dca4da5b417add67c46d3b1ed3b1280151b7","project":"1","versions":{},"requested":{},"lent":false,"app":false}' AS BLOB));
INSERT INTO passages VALUES ('3ec97666363d', 0, CAST('{"name":"3ec97666363d","agent":"shell","folder":"@ROOT@/code/demo","session":"3ec97666363d","endpoints":[],"hosts":[],"grants":{},"stand_ins":{},"socket_folder":null,"port":44329,"password":"3dfcf6e849a94f614462068be49ff1d411f24bf0","project":"1","versions":{},"requested":{},"lent":false,"app":false}' AS BLOB));
CREATE TABLE host_answers (
    passage TEXT NOT NULL REFERENCES passages ON DELETE CASCADE,
    host TEXT NOT NULL,
    local INTEGER NOT NULL,
    allowed INTEGER NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (passage, host, local)
) WITHOUT ROWID;
CREATE TABLE connections (
    passage TEXT NOT NULL REFERENCES passages ON DELETE CASCADE,
    host TEXT NOT NULL,
    verdict TEXT NOT NULL,
    reason TEXT NOT NULL,
    count INTEGER NOT NULL,
    sent INTEGER NOT NULL,
    received INTEGER NOT NULL,
    secrets BLOB NOT NULL,
    first_at INTEGER NOT NULL,
    last_at INTEGER NOT NULL,
    PRIMARY KEY (passage, host, verdict)
) WITHOUT ROWID;
CREATE TABLE gpu_sites (
    project INTEGER PRIMARY KEY REFERENCES projects ON DELETE CASCADE,
    record BLOB NOT NULL
);
INSERT INTO gpu_sites VALUES (1, CAST('{"project":"1","provider_name":"gpu-demo","key":"ps-gpu-W78FlWsjGzGiU3Oz2KO2Ugwmq8XkUFXk","model":"Qwen/Qwen3-8B","wake":false,"allowance_usd_per_hour":null,"secrets":{},"approved":"9016dc65fdc1e63fd8e39e47489c64e1"}' AS BLOB));
CREATE TABLE gpu_jobs (
    project INTEGER PRIMARY KEY REFERENCES projects ON DELETE CASCADE,
    record BLOB NOT NULL
);
INSERT INTO gpu_jobs VALUES (1, CAST('{"project":"1","config":{"model":{"id":"Qwen/Qwen3-8B"},"provider":{"options":{}},"compute":{"gpu":{}},"runtime":{"port":45983},"lifecycle":{"lock":{},"watchdog":{"port":41901,"interval":0.2}},"health":{"interval":0.1},"budget":{},"workload":{}},"by":"you, through the API","recreate":false,"yes":true,"consent":null,"card":null,"sessions":[],"asked":null,"quote":{"id":"101","provider":"vast","gpu":"RTX 3090","gpu_count":1,"vram_gb":24,"usd_per_hour":0.24,"disk_usd_per_hour":0.02,"stopped_usd_per_day":0.48,"download_usd":0.112,"download_minutes":4.4,"total_usd":0.849569,"reliability":0.99,"region":"Quebec, CA","over_budget":null},"machine":"portside-969725afb735b12c","bad_hosts":[],"taken_offers":[],"fault":null,"steps":[["searching",1798280257.5539794,"Looking for a machine."],["renting",1798280257.6330504,"RTX 3090 at $0.24/h."],["loading",1798280257.7563791,""],["ready",1798280257.863646,"Qwen/Qwen3-8B is ready."]]}' AS BLOB));
CREATE TABLE gpu_machines (
    label TEXT PRIMARY KEY,
    live INTEGER NOT NULL,
    record BLOB NOT NULL
);
INSERT INTO gpu_machines VALUES ('portside-969725afb735b12c', 0, CAST('{"label":"portside-969725afb735b12c","project":"1","offer":{"id":"101","provider":"vast","host":"5101","gpu":"RTX 3090","gpu_count":1,"vram_gb":24,"compute_usd_per_hour":0.22,"disk_usd_per_hour":0.019999999999999997,"stopped_usd_per_hour":0.019999999999999997,"download_usd_per_gb":0.004,"download_mbps":850.0,"reliability":0.99,"region":"Quebec, CA","cuda":13.0},"config":{"model":{"id":"Qwen/Qwen3-8B"},"provider":{"options":{}},"compute":{"gpu":{}},"runtime":{"port":45983},"lifecycle":{"lock":{},"watchdog":{"port":41901,"interval":0.2}},"health":{"interval":0.1},"budget":{},"workload":{}},"account":"cff17054","key":"e1vRP06M02FBkbJeqztOqDvCQkHJk6cG15snrKy0abo","certificate":"-----BEGIN CERTIFICATE-----\nMIIBSTCB8KADAgECAhQbCYlLWUuIUt+ww/Ca+GMU556l+DAKBggqhkjOPQQDAjAb\nMRkwFwYDVQQDDBBwb3J0c2lkZS1tYWNoaW5lMCAXDTcwMDEwMTAwMDAwMFoYDzk5\nOTkxMjMxMjM1OTU5WjAbMRkwFwYDVQQDDBBwb3J0c2lkZS1tYWNoaW5lMFkwEwYH\nKoZIzj0CAQYIKoZIzj0DAQcDQgAEcCf8XFkPEtTbGQCd2Vpi2Yf967Ncudv89+6T\niL/7pNfJiKnIhztbdGlkgFhwEuikRXvfBXaEi8mElPlCmEVi96MQMA4wDAYDVR0T\nAQH/BAIwADAKBggqhkjOPQQDAgNIADBFAiEAkCtjrJuFK4BqY9PPxAxSGk77LNRw\npU5Y7c2JXnT4I0gCIG7nEtTi2OL3JzpSfGcVe14FeZWsm8QQ7XgXtHYJ9qia\n-----END CERTIFICATE-----\n","remote_id":"9000001","address":["127.0.0.1",41901],"state":"gone","wanted":"destroyed","reason":"as you asked through the API","rented_at":1798280257.6376984,"changed_at":1798280257.9346476,"listed_at":1798280257.9037647,"was_ready":true,"agreed_usd_per_hour":0.24,"given_up":true,"started_at":1798280257.6327202,"starts_left":0,"asked_at":null,"progress":"","progress_at":1798280257.7552392,"active_at":1798280257.813183,"heartbeat_at":null,"locked_until":null,"lock_reason":"","stops_at":null,"stops_for":"","fault":null,"problem":"","problem_since":null,"silent_since":1798280257.9037695,"warned":{}}' AS BLOB));
CREATE TABLE gpu_spend (
    id INTEGER PRIMARY KEY,
    machine TEXT NOT NULL,
    kind TEXT NOT NULL,
    usd_per_hour REAL NOT NULL DEFAULT 0,
    usd REAL NOT NULL DEFAULT 0,
    since REAL NOT NULL,
    until REAL
);
INSERT INTO gpu_spend VALUES (1, 'portside-969725afb735b12c', 'compute', 0.22, 0.0, 1798280257.6327355, 1798280257.9346476);
INSERT INTO gpu_spend VALUES (2, 'portside-969725afb735b12c', 'disk', 0.019999999999999997, 0.0, 1798280257.6327355, 1798280257.9346476);
INSERT INTO gpu_spend VALUES (3, 'portside-969725afb735b12c', 'download', 0.0, 0.112, 1798280257.755223, 1798280257.755223);
CREATE TABLE gpu_speeds (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    at REAL NOT NULL,
    tokens_per_second REAL NOT NULL
);
CREATE TABLE allowed_servers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    digest TEXT NOT NULL,
    shown BLOB NOT NULL,
    made_by TEXT NOT NULL,
    made_at INTEGER NOT NULL,
    UNIQUE (project, digest)
);
CREATE TABLE builds (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    state TEXT NOT NULL,
    record BLOB NOT NULL
);
CREATE TABLE images (
    tag TEXT PRIMARY KEY,
    target TEXT NOT NULL,
    parent TEXT,
    version TEXT NOT NULL,
    recipe TEXT NOT NULL,
    size INTEGER NOT NULL,
    built_at INTEGER NOT NULL
);
CREATE TABLE image_targets (
    target TEXT PRIMARY KEY,
    tag TEXT NOT NULL,
    before BLOB NOT NULL
);
CREATE TABLE automations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    paused INTEGER NOT NULL DEFAULT 0,
    next_at INTEGER,
    last_slot INTEGER, -- the scheduled time that was taken last
    plan BLOB NOT NULL
);
INSERT INTO automations VALUES (1, 'nightly', 1, 0, 1798761600000, NULL, CAST('{"cron":"0 0 1 1 *","timeZone":"Etc/UTC","event":null,"agent":"shell","prompt":null,"command":["echo","Passed"],"timeout":"30m"}' AS BLOB));
CREATE TABLE automation_runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    automation INTEGER NOT NULL REFERENCES automations ON DELETE CASCADE,
    cause TEXT NOT NULL,
    state TEXT NOT NULL,
    session TEXT,
    record BLOB NOT NULL,
    UNIQUE (automation, cause)
);
INSERT INTO automation_runs VALUES (1, 1, 'by hand 15768804a0ba', 'succeeded', '3ec97666363d', CAST('{"id":"1","automation":1,"state":"succeeded","trigger":"Started through the API","startedAt":"2026-12-26T10:17:37.239000Z","endedAt":"2026-12-26T10:17:37.350000Z","sessionId":"3ec97666363d","summary":"Passed"}' AS BLOB));
CREATE TABLE reviews (
    session INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    record BLOB NOT NULL
);
CREATE TABLE review_comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    path TEXT NOT NULL,
    side TEXT NOT NULL,
    line INTEGER NOT NULL,
    quote TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE TABLE apps (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    credential INTEGER REFERENCES credentials ON DELETE SET NULL,
    project INTEGER REFERENCES projects ON DELETE SET NULL
);
INSERT INTO apps VALUES (1, 'backup', 1, 1);
CREATE TABLE app_secrets (
    app INTEGER NOT NULL REFERENCES apps ON DELETE CASCADE,
    variable TEXT NOT NULL,
    raw INTEGER NOT NULL,
    PRIMARY KEY (app, variable)
);
INSERT INTO app_secrets VALUES (1, 'KEY', 1);
CREATE TABLE reminded (item INTEGER PRIMARY KEY REFERENCES items ON DELETE CASCADE);
CREATE INDEX blocks_in_order ON blocks (session);
CREATE INDEX blocks_by_revision ON blocks (session, revision);
CREATE INDEX blocks_by_ref ON blocks (session, kind, ref) WHERE ref IS NOT NULL;
CREATE INDEX media_by_session ON media (session);
CREATE INDEX items_by_time ON items (at);
CREATE INDEX items_in_view ON items (at) WHERE archived = 0;
CREATE INDEX items_open ON items (sender) WHERE state = 'open';
CREATE INDEX items_unread ON items (project)
    WHERE state = 'notice' AND archived = 0 AND snoozed_until IS NULL AND read = 0;
CREATE INDEX items_snoozed ON items (snoozed_until) WHERE snoozed_until IS NOT NULL;
CREATE INDEX items_closed ON items (closed_at) WHERE closed_at IS NOT NULL;
CREATE INDEX items_by_ref ON items (sender, ref) WHERE ref IS NOT NULL;
CREATE INDEX items_by_session ON items (session) WHERE session IS NOT NULL;
CREATE TRIGGER items_added AFTER INSERT ON items BEGIN
    INSERT INTO items_text (rowid, title, summary, name, project)
    VALUES (new.id, new.title, new.summary, new.name, new.project);
END;
CREATE TRIGGER items_removed AFTER DELETE ON items BEGIN
    INSERT INTO items_text (items_text, rowid, title, summary, name, project)
    VALUES ('delete', old.id, old.title, old.summary, old.name, old.project);
END;
CREATE TRIGGER items_edited AFTER UPDATE OF title, summary, name, project ON items BEGIN
    INSERT INTO items_text (items_text, rowid, title, summary, name, project)
    VALUES ('delete', old.id, old.title, old.summary, old.name, old.project);
    INSERT INTO items_text (rowid, title, summary, name, project)
    VALUES (new.id, new.title, new.summary, new.name, new.project);
END;
CREATE TRIGGER blocks_added AFTER INSERT ON blocks BEGIN
    INSERT INTO blocks_text (rowid, text) VALUES (new.id, new.text);
END;
CREATE TRIGGER blocks_removed AFTER DELETE ON blocks BEGIN
    INSERT INTO blocks_text (blocks_text, rowid, text) VALUES ('delete', old.id, old.text);
END;
CREATE TRIGGER blocks_edited AFTER UPDATE OF text ON blocks WHEN old.text != new.text BEGIN
    INSERT INTO blocks_text (blocks_text, rowid, text) VALUES ('delete', old.id, old.text);
    INSERT INTO blocks_text (rowid, text) VALUES (new.id, new.text);
END;
CREATE INDEX gpu_machines_live ON gpu_machines (live) WHERE live;
CREATE INDEX gpu_spend_by_machine ON gpu_spend (machine);
CREATE INDEX gpu_spend_by_end ON gpu_spend (until);
CREATE INDEX gpu_speeds_by_project ON gpu_speeds (project, at);
CREATE INDEX sessions_by_caller ON sessions (caller_key) WHERE caller_key IS NOT NULL;
CREATE INDEX automation_runs_running ON automation_runs (automation) WHERE state = 'running';
CREATE INDEX automation_runs_by_session ON automation_runs (session) WHERE session IS NOT NULL;
CREATE INDEX review_comments_by_session ON review_comments (session);
CREATE INDEX items_shown ON items (at) WHERE automatic = 0;
CREATE INDEX items_archived ON items (at) WHERE archived = 1 AND automatic = 0;
INSERT INTO blocks_text (blocks_text) VALUES ('rebuild');
INSERT INTO items_text (items_text) VALUES ('rebuild');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES ('projects', 1);
INSERT INTO sqlite_sequence VALUES ('agents', 1);
INSERT INTO sqlite_sequence VALUES ('rules', 1);
INSERT INTO sqlite_sequence VALUES ('sessions', 3);
INSERT INTO sqlite_sequence VALUES ('items', 8);
INSERT INTO sqlite_sequence VALUES ('automations', 1);
INSERT INTO sqlite_sequence VALUES ('automation_runs', 1);
INSERT INTO sqlite_sequence VALUES ('apps', 1);
INSERT INTO sqlite_sequence VALUES ('credentials', 1);
