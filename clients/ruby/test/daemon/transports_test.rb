# frozen_string_literal: true

require "test_helper"
require "dalli"
require "net/http"
require "sidefetch"

# Needs a running deployment, and the web service of tests/rails/gem.test.mjs at TEST_SERVICE.
module TransportPromises
  def before_setup
    Sidefetch.configure do |config|
      config.transport = transport
      # These are about answers. What an outage costs is measured elsewhere.
      config.read_timeout = 5
    end
  end

  def test_a_miss_is_pending_then_hinted_then_ready
    result = Sidefetch.get(target = url)

    assert_predicate result, :pending?
    eventually("the hint") { hinted?(result.as_json["channel"]) }
    ready = Sidefetch.get(target)

    assert_equal [:ready, 200, "application/json", 1],
                 [ready.state, ready.status, ready.headers["content-type"], ready.json["calls"]]
  end

  def test_a_post_carries_its_headers_and_body
    result = Sidefetch.post(url, idempotent: true, json: { city: "Köln" }, headers: { "X-Who" => "ann" }, wait: 20)

    assert_equal ["POST", '{"city":"Köln"}', "ann"], result.json.values_at("method", "body", "who")
  end

  def test_bodies_arrive_byte_for_byte
    latin, large, empty = Sidefetch.get_many([url("latin"), url("large"), { url:, method: :head }], wait: 20)

    assert_equal ["K\xF6ln".b, "Köln"], [latin.bytes, latin.text]
    assert_equal "0123456789" * 200_000, large.text
    assert_equal "", empty.bytes
  end

  def test_a_failure_has_its_code_status_and_body
    missing, blocked = Sidefetch.get_many([url("missing"), { url:, public_only: true }], wait: 20)

    assert_equal [:failed, "http_status", 404, "gone"], [missing.state, missing.error, missing.status, missing.text]
    assert_equal "blocked", blocked.error
  end

  def test_a_stale_answer_is_shown_while_it_is_refreshed
    Sidefetch.get(target = url, wait: 20)
    stale = eventually("a stale answer") { Sidefetch.get(target, ttl: 0, stale: 60).then { _1 if _1.stale? } }

    assert_equal 1, stale.json["calls"]
    eventually("the refresh") { Sidefetch.get(target).json["calls"] == 2 }
  end

  def test_forget_makes_the_next_call_fetch_again
    Sidefetch.get(target = url, wait: 20)

    assert Sidefetch.forget(target)
    assert_equal 2, Sidefetch.get(target, wait: 20).json["calls"]
  end

  def test_forget_wins_over_a_fetch_that_is_running
    Sidefetch.get(target = url("slow"), ttl: 3600)
    eventually("the call") { Net::HTTP.get(URI(target.sub("/slow", "/called"))) == "true" }

    assert Sidefetch.forget(target)
    assert_equal 2, Sidefetch.get(target, ttl: 3600, wait: 20).json["calls"]
  end

  def test_a_hit_with_a_longer_ttl_lengthens_the_life_of_its_record
    Sidefetch.get(target = url, wait: 20)
    key = "#{Sidefetch.config.namespace}:v1:response:#{Sidefetch::Request.new(target).digest}"
    store = Dalli::Client.new(Sidefetch.config.memcache_servers)

    assert_predicate Sidefetch.get(target, ttl: 3600), :ready?
    eventually("a longer life") do
      Sidefetch::Record.parse(store.get(key)).then { _1["keep_until"] >= _1["fetched_at"] + 3_600_000 }
    end
    assert_equal 1, Sidefetch.get(target, ttl: 3600).json["calls"]
  end

  def test_a_clock_that_is_2_s_off_leaves_nothing_pending
    script = <<~RUBY
      Sidefetch::Clock.singleton_class.prepend(Module.new { def unix_ms = super + Integer(ARGV[1]) })
      Sidefetch.configure { _1.transport, _1.read_timeout, _1.logger = #{transport.inspect}, 5, Logger.new(nil) }
      exit Sidefetch.get(ARGV[0], wait: 9).ready?
    RUBY

    %w[2000 -2000].each { |skew| assert ruby(script, url("no-store"), skew), skew }
  end

  def test_a_pasted_url_is_the_same_request_as_a_clean_one
    Sidefetch.get(target = url, wait: 20)

    [" #{target}\r\n", "\u00A0#{target}\u3000", "\uFEFF\t#{target}\u200B"].each do |pasted|
      assert_equal 1, Sidefetch.get(pasted).json["calls"]
    end
  end

  def test_a_url_that_browsers_take_is_fetched
    [url.sub("/echo", "/ec\nho"), url.sub("//", "/"), url.sub("//", "\\\\\\\\"), "\x01#{url}", "#{url} a\x7F",
     "#{url}##{'a' * 20_000}"].each { |odd| assert_predicate Sidefetch.get(odd, wait: 20), :ready?, odd[0, 60].inspect }
  end

  def test_a_ticket_ends_the_wait_for_an_answer_that_may_not_be_stored
    waiting = Sidefetch.get(target = url("no-store")).as_json
    eventually("the hint") { hinted?(waiting["channel"]) }

    assert_equal 1, Sidefetch.get(target, ticket: waiting["ticket"]).json["calls"]
  end

  def test_a_wait_ends_as_pending_and_a_timeout_as_failed
    assert_predicate Sidefetch.get(url("hang"), wait: 0.1), :pending?
    assert_equal "timeout", Sidefetch.get(url("hang"), timeout: 0.2, wait: 20).error
  end

  def test_any_job_can_hint_a_page
    assert Sidefetch.hint(channel = Sidefetch::Channel.generate)
    eventually("the hint") { hinted?(channel) }
  end

  def test_more_requests_than_one_call_takes_keep_their_order
    targets = Array.new(120) { url }

    assert_equal(targets, Sidefetch.get_many(targets, wait: 30).map { ENV.fetch("TEST_SERVICE") + _1.json["url"] })
  end

  def test_large_requests_may_be_asked_together
    bodies = %w[a b c d e f].map { |letter| letter * 200_000 }
    results = Sidefetch.get_many(bodies.map { |body| { url:, body: } }, method: :post, idempotent: true, wait: 30)

    assert_equal(bodies, results.map { |result| result.json["body"] })
  end

  def test_a_url_that_the_daemon_cannot_parse_fails_alone
    odd, good = Sidefetch.get_many(["http://127.0.0.1:port/", url], wait: 20)

    assert_equal ["invalid_request", :ready], [odd.error, good.state]
  end

  def test_get_many_makes_one_round_trip
    trips = 0
    counter = TracePoint.new(:call) { trips += 1 }
    counter.enable(target: Sidefetch::Transports::Pool.instance_method(:with)) { Sidefetch.get_many([url, url, url]) }

    assert_equal 1, trips
  end

  def test_threads_and_forked_children_get_their_own_answers
    Sidefetch.get(url, wait: 20)
    children = Array.new(2) { fork { exit!(own_answers?) } }

    assert_predicate self, :own_answers?
    children.each { |pid| assert_predicate Process.wait2(pid).last, :success? }
  end

  def test_a_process_that_exits_at_once_still_publishes
    script = "Sidefetch.config.transport = #{transport.inspect}; Sidefetch.get(ARGV[0], channel: ARGV[1])"
    channel = Sidefetch::Channel.generate

    assert ruby(script, url, channel)
    eventually("the hint") { hinted?(channel) }
  end

  def own_answers?
    threads = Array.new(5) do
      Thread.new { Array.new(4) { url }.all? { |own| own.end_with?(Sidefetch.get(own, wait: 20).json["url"]) } }
    end
    threads.all?(&:value)
  end

  private

  def ruby(script, *arguments)
    system(RbConfig.ruby, "-I", File.expand_path("../../lib", __dir__), "-rsidefetch", "-e", script, "--", *arguments)
  end

  def url(kind = "echo") = "#{ENV.fetch('TEST_SERVICE')}/#{kind}?#{SecureRandom.hex}"

  def hinted?(channel) = Net::HTTP.get(URI("#{ENV.fetch('TEST_SERVICE')}/hinted?#{channel}")) == "true"
end

class DirectTransportTest < Minitest::Test
  include TransportPromises

  def transport = :direct

  def test_a_value_flagged_for_marshal_is_never_loaded
    Sidefetch.get(url)
    request = Sidefetch::Request.new(url("hang"))
    record = %({"state":"ready","fetched_at":1,"fresh_until":#{2**50}}\nloaded)
    Dalli::Client.new(Sidefetch.config.memcache_servers)
                 .set("#{Sidefetch.config.namespace}:v1:response:#{request.digest}", record)

    assert_predicate Sidefetch.get(request.url), :pending?
  end
end

class HttpTransportTest < Minitest::Test
  include TransportPromises

  def transport = :http

  def test_a_wrong_secret_or_url_is_named
    { { secret: "not the secret of this gateway" } => /SIDEFETCH_SECRET/,
      { url: ENV.fetch("TEST_SERVICE") } => /SIDEFETCH_URL/ }.each do |settings, message|
      error = with_config(**settings) { assert_raises(Sidefetch::ConfigurationError) { Sidefetch.get(url) } }

      assert_match message, error.message
    end
  end
end
