// Fails unless AsyncAPI's own parser accepts the document in a file. Prints the names of its messages.

import { readFileSync } from "node:fs";
import { Parser } from "@asyncapi/parser";

const { document, diagnostics } = await new Parser().parse(readFileSync(process.argv[2], "utf8"));
if (!document) throw new Error(JSON.stringify(diagnostics, null, 2));
console.log(document.allMessages().all().map((message) => message.name()).sort().join(" "));
