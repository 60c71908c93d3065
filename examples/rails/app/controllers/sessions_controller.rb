# frozen_string_literal: true

class SessionsController < ApplicationController
  skip_before_action :require_login

  def create
    reset_session
    session[:user_id] = params[:user]
    redirect_to orders_path, status: :see_other
  end

  def destroy
    reset_session
    redirect_to root_path, status: :see_other
  end
end
