import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { root } from '../support/processes.mjs'
import { assertServes, memcachier } from './support.mjs'

const read = (name) => fs.readFileSync(path.join(root, name), 'utf8')

describe('the deploy files', () => {
  test("the Procfile's web and worker serve a request on the variables that Heroku and its add-ons set", async (t) => {
    const commands = Object.fromEntries([...read('Procfile').matchAll(/^(\w+): \S+\/sidefetch (\w+)$/gm)].map(([, type, command]) => [type, command]))
    const [site, port] = [await deployment(t, { workers: 0, hints: 'gateway' }), await freePort()]
    const env = {
      AMQP_URL: undefined,
      MEMCACHE_SERVERS: undefined,
      SIDEFETCH_LISTEN: undefined,
      CLOUDAMQP_URL: site.env.AMQP_URL,
      MEMCACHIER_SERVERS: (await memcachier(t, 'user', 'password')).address,
      MEMCACHIER_USERNAME: 'user',
      MEMCACHIER_PASSWORD: 'password',
      // Every dyno is given one, so a worker that listened on it would collide here.
      PORT: port,
    }

    await site.start(commands.web, { env, port })
    await site.start(commands.worker, { env, ready: false })

    await assertServes(t, site)
  })

  test('.dockerignore lets through every file that the binary embeds', () => {
    const allowed = read('.dockerignore').match(/(?<=^!).+/gm)
    const sources = fs.readdirSync(`${root}/src`, { recursive: true }).filter((name) => name.endsWith('.rs')).map((name) => `src/${name}`)

    const embedded = sources.flatMap((source) => {
      const [outsideTests] = read(source).split(/#\[cfg\(test\)\]\s+mod \w+ \{/)
      return [...outsideTests.matchAll(/include_(?:str|bytes)!\(\s*"(.+?)"/g)].map(([, name]) => path.join(path.dirname(source), name))
    })

    assert.ok(embedded.includes('clients/browser/dist/sidefetch.js'))
    assert.deepEqual(embedded.filter((file) => !allowed.some((entry) => `${file}/`.startsWith(`${entry}/`))), [])
  })
})
