# frozen_string_literal: true

require "test_helper"
require "bunny"
require "dalli"
require "sidefetch"

# Needs RabbitMQ and memcached, and no daemon.
class PublishingTest < Minitest::Test
  URL = "https://example.com/"

  def setup
    @bunny = Bunny.new(Sidefetch.config.amqp_url).start
    @channel = @bunny.create_channel
    @namespace = "test#{SecureRandom.hex(6)}"
  end

  def teardown
    @channel.queue_delete("#{@namespace}.requests")
    [@namespace, "#{@namespace}.hints"].each { |name| @channel.exchange_delete(name) }
    @bunny.close
  end

  def test_a_request_waits_for_the_first_worker_and_expires_with_its_timeout
    properties, body = publish_and_take

    assert_equal %w[asked_at channel timeout url], JSON.parse(body).keys.sort
    assert_includes 20_000..30_000, Integer(properties[:expiration])
  end

  def test_an_existing_quorum_queue_is_used
    @channel.queue("#{@namespace}.requests", durable: true, arguments: { "x-queue-type" => "quorum" })

    assert_includes publish_and_take.last, "example.com"
  end

  def test_a_url_that_ends_in_a_slash_names_the_usual_vhost
    with_config(amqp_url: Sidefetch.config.amqp_url.sub(%r{(//[^/]+).*}, '\1/')) do
      assert_includes publish_and_take.last, "example.com"
    end
  end

  def test_forget_leaves_a_tombstone_that_answers_nobody
    with_record do
      assert Sidefetch.forget(URL)
      stored = Dalli::Client.new(Sidefetch.config.memcache_servers).get(@key)
      keep_until = JSON.parse(stored)["keep_until"]

      assert_equal '{"state":"failed","error":"forgotten","message":"The record was forgotten","fetched_at":0,' \
                   "\"fresh_until\":0,\"keep_until\":#{keep_until}}\n", stored
      assert_in_delta Sidefetch::Clock.unix_ms + 86_400_000, keep_until, 60_000
      assert_predicate Sidefetch.get(URL, ttl: 10**10, stale: 10**10), :pending?
    end
  end

  def test_a_forget_since_the_last_publication_publishes_again_once_even_after_a_hint
    with_config(namespace: @namespace, read_timeout: 5) do
      wait = Sidefetch::Wait.new(republish: :never)
      2.times { wait.during { Sidefetch.get(URL) } }

      assert Sidefetch.forget(URL)
      3.times { wait.during { Sidefetch.get(URL) } }

      assert Sidefetch.flush(20)
      first, second, third = Array.new(3) { take.last }

      assert_equal [URL, first, nil], [JSON.parse(first)["url"], second, third]
    end
  end

  def test_a_hit_that_would_outlive_its_record_is_published_once_and_starts_no_wait
    with_record do
      wait = Sidefetch::Wait.new
      states = wait.during { [nil, 30, 3600, 3600].map { |ttl| Sidefetch.get(URL, ttl:).state } }

      assert Sidefetch.flush(20)
      assert_equal [[:ready], {}], [states.uniq, wait.request_times.entries]
      assert_equal({ "url" => URL, "ttl" => 3600 }, JSON.parse(take.last).except("asked_at", "timeout"))
      assert_nil take.last
    end
  end

  def test_a_record_from_the_future_answers_and_the_clock_is_named_once
    log = StringIO.new
    with_config(logger: Logger.new(log, level: :warn)) do
      with_record(fetched_at: Sidefetch::Clock.unix_ms + 25_000) { 2.times { assert Sidefetch.get(URL).ready? } }
    end

    assert_equal 1, log.string.scan(/clock is about \d+ s behind/).size
  end

  private

  def with_record(fetched_at: Sidefetch::Clock.unix_ms, &block)
    @key = "#{@namespace}:v1:response:#{Sidefetch::Request.new(URL).digest}"
    fields = { state: "ready", fetched_at:, fresh_until: fetched_at + 60_000, keep_until: fetched_at + 60_000 }
    Dalli::Client.new(Sidefetch.config.memcache_servers).set(@key, "#{JSON.generate(fields)}\n", 0, raw: true)
    with_config(namespace: @namespace, read_timeout: 5, &block)
  end

  def take = @channel.basic_get("#{@namespace}.requests", manual_ack: true).drop(1)

  def publish_and_take
    with_config(namespace: @namespace) do
      Sidefetch.get(URL, timeout: 30)

      assert Sidefetch.flush(20)
    end
    take
  end
end
