// A chat request as a program. The key is never written into one: it comes from the environment.

const KEY_VARIABLE = "AVGATE_API_KEY";

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function curl(request, baseUrl, needsKey) {
  return [
    `curl --no-buffer ${shellWord(`${baseUrl}/chat/completions`)}`,
    ...(needsKey ? [`-H "Authorization: Bearer $${KEY_VARIABLE}"`] : []),
    "-H 'Content-Type: application/json'",
    `-d ${shellWord(JSON.stringify(request, null, 2))}`,
  ].join(" \\\n  ");
}

/** JSON's strings and numbers are Python's too; its other words are not. */
function literal(value, indent) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Object.entries(value).map(
    ([key, item]) => (Array.isArray(value) ? "" : `${JSON.stringify(key)}: `) + literal(item, inner),
  );
  const line = open + items.join(", ") + close;
  if (!line.includes("\n") && indent.length + line.length < 90) return line;
  return `${open}\n${items.map((item) => `${inner}${item},\n`).join("")}${indent}${close}`;
}

export function python({ windows, ...fields }, baseUrl, needsKey) {
  const keywords = Object.entries({ ...fields, extra_body: windows === undefined ? undefined : { windows } })
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `    ${name}=${literal(value, "    ")},\n`);
  return `${needsKey ? "import os\n\n" : ""}from openai import OpenAI

client = OpenAI(base_url=${literal(baseUrl)}, api_key=${needsKey ? `os.environ["${KEY_VARIABLE}"]` : '"none"'})
stream = client.chat.completions.create(
${keywords.join("")})
for chunk in stream:
    if chunk.choices:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
`;
}
