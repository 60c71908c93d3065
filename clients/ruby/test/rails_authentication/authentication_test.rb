# frozen_string_literal: true

require "rails_helper"
require "action_view/testing/resolvers"

TestApp.config.eager_load = false
TestApp.initialize!

User = Struct.new(:id)
Session = Struct.new(:user)

class Current < ActiveSupport::CurrentAttributes
  attribute :session
  delegate :user, to: :session, allow_nil: true
end

# Has the habits of what Rails 8's authentication generator writes: a cookie of its own, which is read only on demand.
class ApplicationController < ActionController::Base
  self.view_paths = [ActionView::FixtureResolver.new("t/_name.html.erb" => "Hello <%= Current.user&.id %>")]
  before_action :require_authentication
  helper_method :authenticated?

  private

  def authenticated? = resume_session

  def require_authentication = resume_session || redirect_to("/sign_in")

  def resume_session = Current.session ||= cookies.signed[:session_id]&.then { |id| Session.new(User.new(id)) }
end

class HomeController < ApplicationController
  skip_before_action :require_authentication

  def show = render(inline: params[:page])

  def sign_in
    cookies.signed[:session_id] = params[:id]
    head :ok
  end
end

TestApp.routes.draw { %w[show sign_in].each { |action| get action, to: "home##{action}" } }

class AuthenticationTest < ActionDispatch::IntegrationTest
  include Sidefetch::TestHelpers

  HOLE = '<%= sidefetch "https://api.example.com/", partial: "t/name" %>'
  ASK = "<% authenticated? %>"

  def waiting(page)
    stub_sidefetch_pending(/example/)
    get "/show", params: { page: }
    stub_sidefetch(/example/)
    response.body
  end

  test "a signed-in user's hole fills on an open page, wherever that asks who it is" do
    get "/sign_in?id=ann"

    [ASK + HOLE, HOLE + ASK, HOLE].each { assert_equal "Hello ann", poll_sidefetch(waiting(_1)).first["html"] }
  end

  test "a stored answer is shown to the same user as a polled one, though the page never asks who it is" do
    get "/sign_in?id=ann"
    stub_sidefetch(/example/)
    get "/show", params: { page: HOLE }

    assert_equal "Hello ann", response.body
  end

  test "a user is recognized before the app has ever called Current.user" do
    Current.singleton_class.remove_method(:user) if Current.singleton_class.method_defined?(:user, false)
    get "/sign_in?id=ann"
    html = waiting(HOLE)
    get "/sign_in?id=bob"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
  end

  test "a visitor's hole fills, also after a sign-in from another tab" do
    html = waiting(ASK + HOLE)

    assert_equal "Hello ", poll_sidefetch(html).first["html"]
    get "/sign_in?id=ann"

    assert_equal "Hello ann", poll_sidefetch(html).first["html"]
  end

  test "a user's hole is refused after sign-out, though the Rails session goes on" do
    get "/sign_in?id=ann"
    html = waiting(HOLE + ASK)
    get "/sign_in"

    assert_equal [{ "state" => "refused" }], poll_sidefetch(html)
  end
end
